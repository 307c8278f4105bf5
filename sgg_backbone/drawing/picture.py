"""A prediction as a picture: its boxes beside its graph."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path
from matplotlib.text import Text

from sgg_backbone.data.vocabulary import Vocabulary
from sgg_backbone.drawing.layout import CELL, grid_layout
from sgg_backbone.drawing.routes import route
from sgg_backbone.graphs import Prediction, RankedTriplets
from sgg_backbone.io.arrays import as_floats, as_integers
from sgg_backbone.io.errors import DataError
from sgg_backbone.io.photos import read_photo

MAX_TRIPLETS = 50

_COLOURS = [
    *(colormaps["tab10"](i)[:3] for i in range(10)),
    *(colormaps["tab20b"](i)[:3] for i in range(0, 20, 2)),
]
_ZERO_SHOT_COLOUR = "#b0007a"
_PANEL = np.array([6.4, 5.6])  # The room for the photo, in inches, as are the lengths below.
_ROOMY_BOXES = 12  # With more, the photo grows to make room for their tags.
_MARGIN = 0.3
_TAG_HEIGHT, _TAG_LETTER = 0.19, 0.066
_OBJECT_PAD, _PREDICATE_PAD = 0.05, 0.025  # From a label's text to where its edges end.
_PHOTO_PIXELS = 800


def draw_scene_graph(
    prediction: Prediction,
    vocabulary: Vocabulary,
    *,
    top_k: int = 10,
    photo: Any = None,
    size: Any = None,
    zero_shot: Any = None,
) -> Figure:
    """Draw the best triplets, at most one for each pair, beside the numbered boxes they join.

    An edge is the lighter and thinner, the lower its score.

    Args:
        prediction: What to draw. With no pairs, its first boxes are drawn alone.
        vocabulary: The names of its labels and predicates.
        top_k: How many triplets to show, 50 at most.
        photo: A file, a Pillow image or an array, shown the same way up as the prediction's boxes.
        size: Width and height in the boxes' coordinates; by default the photo's or the boxes'.
        zero_shot: Rows of (subject class, predicate, object class) to mark with a star.
    """
    if not 1 <= top_k <= MAX_TRIPLETS:
        raise ValueError(f"top_k must be from 1 to {MAX_TRIPLETS}, but is {top_k}.")
    _check_vocabulary(prediction, vocabulary)
    ranked = prediction.top_triplets(top_k)
    joined = ranked.relations[:, :2].ravel().tolist()
    shown = list(dict.fromkeys(joined or range(min(len(prediction.boxes), 2 * top_k))))
    names = [f"{box} {vocabulary.classes[prediction.labels[box]]}" for box in shown]
    ends = np.array([shown.index(box) for box in joined], np.int64).reshape(-1, 2)
    middles = len(shown) + np.arange(len(ends))  # Each predicate is a node between its two boxes.
    edges = np.column_stack([ends[:, 0], middles, middles, ends[:, 1]]).reshape(-1, 2)
    positions = grid_layout(len(shown) + len(ends), edges) if joined else np.zeros((1, 2))

    shot = None if photo is None else read_photo(photo, _PHOTO_PIXELS, upright=prediction.upright)
    if size is not None:
        extent = as_floats(size, "size", (2,))
    else:
        extent = np.array(shot.size) if shot else prediction.boxes[:, 2:].max(0, initial=1)
    if not (np.isfinite(extent) & (extent > 0)).all():
        raise ValueError(f"size must be a positive width and height, but is {size}.")
    crowding = max(len(shown) / _ROOMY_BOXES, 1)
    inches_per_pixel = (_PANEL / extent).min() * np.sqrt(crowding)
    figure, left, right = _panels(extent * inches_per_pixel, positions)
    left.set(xlim=(0, extent[0]), ylim=(extent[1], 0), xticks=[], yticks=[], facecolor="#fafafa")
    if shot:
        left.imshow(shot.pixels, extent=(0, extent[0], extent[1], 0), aspect="auto")
    _draw_boxes(left, prediction.boxes[shown], names, extent, inches_per_pixel)
    if not joined:
        _label(right, positions[0], "no relations", "white", "white")
        return figure
    listed = as_integers([] if zero_shot is None else zero_shot, "zero_shot", (None, 3))
    labels = prediction.labels
    unseen = [(listed == (labels[s], p, labels[o])).all(1).any() for s, o, p in ranked.relations]
    predicates = _predicate_names(ranked, vocabulary)
    frames = _draw_nodes(right, positions, names, predicates, unseen)
    _draw_edges(right, frames, edges, ranked.scores)
    if any(unseen):
        figure.text(0.99, 0.01, "★ not seen in training", color=_ZERO_SHOT_COLOUR, ha="right")
    return figure


def _check_vocabulary(prediction: Prediction, vocabulary: Vocabulary) -> None:
    label, (rows, columns) = prediction.labels.max(initial=0), prediction.predicate_scores.shape
    if label > vocabulary.num_classes or (rows and columns != len(vocabulary.predicates)):
        raise DataError(
            f"The vocabulary has {vocabulary.num_classes} classes and {vocabulary.num_predicates} "
            f"predicates, but the prediction has label {label} and {columns - 1} predicates."
        )


def _panels(photo_sides: np.ndarray, positions: np.ndarray) -> tuple[Figure, Axes, Axes]:
    """Return a figure, axes for the photo, and axes for the graph whose unit is the inch."""
    low, high = positions.min(0) - CELL / 2, positions.max(0) + CELL / 2
    graph_sides = high - low
    width = photo_sides[0] + graph_sides[0] + 3 * _MARGIN
    height = max(photo_sides[1], graph_sides[1]) + 2 * _MARGIN
    figure = Figure(figsize=(width, height), dpi=110)
    FigureCanvasAgg(figure)  # It measures the labels, all with one renderer.
    left, right = (
        figure.add_axes((x / width, (1 - h / height) / 2, w / width, h / height))
        for x, (w, h) in ((_MARGIN, photo_sides), (photo_sides[0] + 2 * _MARGIN, graph_sides))
    )
    right.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    right.set_axis_off()
    return figure, left, right


def _draw_boxes(
    axes: Axes, boxes: np.ndarray, names: list[str], extent: np.ndarray, inches_per_pixel: float
) -> None:
    taken = np.empty((0, 4))
    # Small boxes have the least room for a tag, so they choose first.
    for node in np.argsort((boxes[:, 2:] - boxes[:, :2]).prod(1), kind="stable"):
        x1, y1, x2, y2 = boxes[node]
        colour, text = _colour(node), _wrapped(names[node], 22, 1)
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, lw=2))
        w, h = sides = np.array([_TAG_LETTER * (len(text) + 1), _TAG_HEIGHT]) / inches_per_pixel
        rows = (y1 - h, y2, y1, y2 - h, *(y1 + step * h for step in (1, -2, 2, -3, 3, 4, 5, 6)))
        spots = np.array([(x, y) for y in rows for x in (x1, x2 - w)])
        spots = np.maximum(np.minimum(spots, extent - sides), 0)
        shared = np.minimum(spots[:, None] + sides, taken[:, 2:])
        shared -= np.maximum(spots[:, None], taken[:, :2])
        spot = spots[shared.clip(0).prod(2).sum(1).round(3).argmin()]
        taken = np.vstack([taken, [*spot, *(spot + sides)]])
        _label(axes, spot + sides / 2, text, _tint(colour), colour, fontsize=8, pad=0.15)


def _draw_nodes(
    axes: Axes, positions: np.ndarray, names: list[str], predicates: list[str], unseen: list[bool]
) -> np.ndarray:
    """Draw the objects' labels, then the predicates', and return their frames ``[n, 2, 2]``."""
    labels = [
        _label(axes, positions[node], _wrapped(name), _tint(_colour(node)), _colour(node))
        for node, name in enumerate(names)
    ]
    for position, name, star in zip(positions[len(names) :], predicates, unseen, strict=True):
        text, ink = (f"{name} ★", _ZERO_SHOT_COLOUR) if star else (name, "#222222")
        labels.append(_label(axes, position, text, "white", "white", 8, 0.1, color=ink))
    inches = axes.transData.inverted()
    frames = np.array([inches.transform(label.get_window_extent()) for label in labels])
    pads = np.where(np.arange(len(labels)) < len(names), _OBJECT_PAD, _PREDICATE_PAD)
    return frames + pads[:, None, None] * np.array([[-1], [1]])


def _draw_edges(axes: Axes, frames: np.ndarray, edges: np.ndarray, scores: np.ndarray) -> None:
    """Draw each triplet's two edges, subject to predicate and on to object, around other labels."""
    for row, (start, end) in enumerate(edges):
        strength = float(np.clip(scores[row // 2], 0, 1))
        colour = _colour(edges[row - row % 2, 0])  # The subject's.
        arrow = FancyArrowPatch(
            path=Path(route(frames, start, end)),
            arrowstyle="-|>" if row % 2 else "-",
            color=_tint(colour, 0.35 + 0.65 * strength),
            mutation_scale=13,
            linewidth=0.7 + 1.5 * strength,
            joinstyle="round",
            clip_on=False,
        )
        axes.add_patch(arrow)


def _predicate_names(ranked: RankedTriplets, vocabulary: Vocabulary) -> list[str]:
    return [
        f"{_wrapped(vocabulary.predicates[predicate], 18)}\n{score:.{2 if score >= 0.01 else 4}f}"
        for predicate, score in zip(ranked.relations[:, 2], ranked.scores, strict=True)
    ]


def _label(
    axes: Axes,
    position: np.ndarray,
    text: str,
    face: Any,
    edge: Any,
    fontsize: float = 9,
    pad: float = 0.3,
    color: str = "black",
) -> Text:
    frame = {"boxstyle": f"round,pad={pad}", "facecolor": face, "edgecolor": edge}
    style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": fontsize, "color": color}
    return axes.text(
        position[0], position[1], text, bbox=frame, parse_math=False, usetex=False, **style
    )


def _wrapped(name: str, width: int = 15, lines: int = 2) -> str:
    return textwrap.fill(name, width, max_lines=lines, placeholder="…")


def _colour(node: int) -> tuple[float, ...]:
    return _COLOURS[node % len(_COLOURS)]


def _tint(colour: Any, share: float = 0.3) -> tuple[float, ...]:
    return tuple(1 - share + share * channel for channel in to_rgb(colour))
