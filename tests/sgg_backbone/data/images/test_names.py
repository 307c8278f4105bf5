import pytest

from sgg_backbone.data.images.names import NameIndex

NAMES = ["a/1.jpg", "b/1.jpg", r"C:\b\1.PNG", "x/a/2", "frame.001", "frame.002.jp2", "3", "3.jpg"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("/data/A/1.jpg", [0]),
        ("b/1.png", [2]),
        ("1.jpg", [0, 1]),
        ("elsewhere/2.jpg", [3]),
        ("frame.001.jpg", [4]),
        ("frame.002", [5]),
        ("frame", []),
        ("3.jpg", [7]),
        ("3.png", [6]),
    ],
)
def test_the_nearest_names(name, expected):
    index = NameIndex(NAMES)
    assert index.nearest(name) == index.nearest(name) == expected
