import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from sgg_backbone.drawing.layout import CELL
from sgg_backbone.drawing.routes import route

cells = st.tuples(st.integers(0, 4), st.integers(0, 5))


@given(st.lists(cells, min_size=2, max_size=30, unique=True), st.floats(0.1, 0.58))
def test_a_route_joins_two_labels_and_crosses_none(places, half_width):
    centres = np.array([(column + row % 2 / 2, row) for column, row in places]) * CELL
    frames = centres[:, None] + np.array([[-1], [1]]) * (half_width, 0.2)
    points = route(frames, 0, 1)
    for frame, point in zip(frames[:2], points[[0, -1]], strict=True):
        assert Bbox(frame).padded(1e-6).contains(*point)
    path = Path(points)
    assert not any(path.intersects_bbox(Bbox(f).padded(-1e-6), filled=False) for f in frames)
