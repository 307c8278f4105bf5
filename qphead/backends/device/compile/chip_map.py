"""Draw the tiles on a chip."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import networkx as nx

from qphead.backends.device.compile.tiles import Tile, usable_parts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Coordinates = Sequence[Sequence[int]] | None


def text_map(chip: nx.Graph, tiles: Sequence[Tile], coordinates: Coordinates) -> str:
    """Return a grid of the qubits or, for a device without coordinates, a list of the tiles."""
    if coordinates is None:
        return "\n".join(f"{k:>3}: qubits {', '.join(map(str, t))}" for k, t in enumerate(tiles, 1))
    good = next(usable_parts(chip))
    marks = {qubit: "." if qubit in good else "x" for qubit in chip}
    marks |= {qubit: str(number) for number, tile in enumerate(tiles, 1) for qubit in tile}
    grid = {tuple(coordinates[qubit]): mark for qubit, mark in marks.items()}
    columns, rows = (sorted(set(axis)) for axis in zip(*grid, strict=True))
    lines = ["".join(f"{grid.get((x, y), ''):>4}" for x in columns).rstrip() for y in rows]
    return "\n".join([*lines, "Tiles are numbered from the best; . is idle, x is a poor qubit."])


def picture(
    chip: nx.Graph, tiles: Sequence[Tile], coordinates: Coordinates, title: str
) -> "Figure":
    """Return a figure with each tile in a colour, and poor qubits and couplers in red."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    if coordinates is None:
        places = nx.kamada_kawai_layout(chip, weight=None)
    else:
        places = {qubit: (x, -y) for qubit, (x, y) in enumerate(coordinates)}
    figure = Figure(figsize=(9, 8), layout="constrained")
    axes = figure.subplots()
    good = next(usable_parts(chip))
    poor = [edge for edge in chip.subgraph(good).edges if edge not in good.edges]
    nx.draw_networkx_edges(chip, places, ax=axes, edge_color="0.8")
    nx.draw_networkx_edges(chip, places, poor, ax=axes, edge_color="red", style="dotted", width=2)
    rims = ["0.8" if qubit in good else "red" for qubit in chip]
    nx.draw_networkx_nodes(chip, places, ax=axes, node_color="white", edgecolors=rims)
    shades: dict[int, int] = {}
    for number, tile in enumerate(tiles):
        beside = {shades.get(qubit) for qubit in nx.node_boundary(chip, tile)}
        shade = min(range(12), key=lambda k: (k in beside, (k - number) % 12))
        shades |= dict.fromkeys(tile, shade)
        colour = [colormaps["Set3"](shade)]
        nx.draw_networkx_edges(chip.subgraph(tile), places, ax=axes, edge_color=colour, width=9)
        nx.draw_networkx_nodes(chip, places, tile, ax=axes, node_color=colour, edgecolors="0.3")
    nx.draw_networkx_labels(chip, places, ax=axes, font_size=7)
    axes.set_title(f"{title}\nred: avoided for its error", parse_math=False)
    axes.set_axis_off()
    return figure
