"""The columns of a table of relations, found by their names, and the numbers in them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, Self

from sgg_backbone.io.errors import DataError

# Each column's usual names, in lower case and without punctuation. The first that occurs is read.
_IMAGE = ("filename", "imagepath", "imagename", "image", "imageid", "photo")
_PREDICATE = tuple(
    word + ending
    for ending in ("name", "label", "class", "")
    for word in ("predicate", "relation", "relationship")
)
_SUBJECT, _OBJECT = (
    (f"{role}name", f"{role}label", f"{role}class", role, f"labelname{number}")
    for number, role in enumerate(("subject", "object"), 1)
)
_WORDS = {"image": _IMAGE, "subject": _SUBJECT, "predicate": _PREDICATE, "object": _OBJECT}
_CORNERS = [("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax")]
_SIDES = [("w", "h"), ("width", "height")]
_CENTRES = [("cx", "cy"), ("xcenter", "ycenter"), ("centerx", "centery")]
_SPLIT = ("split", "subset", "partition", "set")

Layout = Literal["corners", "size", "centre"]
"""A box's four numbers: two corners, or the top left corner or the centre, and then its size."""

_LAYOUTS: list[tuple[Layout, tuple[str, ...]]] = [
    *(("corners", names) for names in _CORNERS),
    *(("size", ("x", "y", *sides)) for sides in _SIDES),
    *(("centre", (*centre, *sides)) for centre in _CENTRES for sides in _SIDES),
]

_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def _keys(header: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.casefold()) for cell in header]


def missing_words(cells: Sequence[str]) -> list[str]:
    """Return those of the columns image, subject, predicate and object that the cells lack."""
    keys = set(_keys(cells))
    return [word for word, names in _WORDS.items() if keys.isdisjoint(names)]


def is_header(cells: Sequence[str]) -> bool:
    """Whether the cells name an image, a subject, a predicate and an object."""
    return not missing_words(cells)


class Columns(NamedTuple):
    """Where a table has what is read.

    Attributes:
        words: The image, subject, predicate and object.
        numbers: The subject's box, the object's box, and the image's width and height if listed.
        layouts: Of the two boxes.
        other_names: Further columns that name the image.
        split: The split, if listed.
        open_images: Whether the columns have Open Images' names.
    """

    words: list[int]
    numbers: list[int]
    layouts: list[Layout]
    other_names: list[int]
    split: int | None
    open_images: bool

    @classmethod
    def of(cls, header: Sequence[str]) -> Self:
        """Find the columns in a header that `is_header` accepts."""
        keys = _keys(header)

        def first(*choices: Sequence[str]) -> list[int]:
            names = next((each for each in choices if set(each) <= set(keys)), ())
            if repeated := [name for name in names if keys.count(name) > 1]:
                raise DataError(f"two columns are named {header[keys.index(repeated[0])]!r}.")
            return list(map(keys.index, names))

        words = [first(*([name] for name in names))[0] for names in _WORDS.values()]
        numbers, layouts = [], list[Layout]()
        for number, role in enumerate(("subject", "object"), 1):
            choices = [(layout, [role + name for name in names]) for layout, names in _LAYOUTS]
            choices.append(("corners", [f"{side}{number}" for side in _CORNERS[1]]))
            found = next(
                ((layout, box) for layout, names in choices if (box := first(names))), None
            )
            if found is None:
                raise DataError(
                    f"the {role}'s box needs the columns {role}_x1, {role}_y1, {role}_x2 and "
                    f"{role}_y2, or {role}_x, {role}_y, {role}_w and {role}_h, but the header has "
                    f"{', '.join(cell[:30] for cell in header[:30])}."
                )
            layouts.append(found[0])
            numbers += found[1]
        numbers += first(("imagewidth", "imageheight"), ("width", "height"))
        split = next(iter(first(*([name] for name in _SPLIT))), None)
        others = [i for i, key in enumerate(keys) if key in _IMAGE and i != words[0]]
        return cls(words, numbers, layouts, others, split, keys[words[1]] == "labelname1")


class Numbers:
    """Reads a table's numbers, which may have a decimal point or a decimal comma.

    "1.250" and "1,250" are each a fraction in some countries, and over a thousand in others. They
    count as fractions only where another number shows that the table uses that mark so.
    """

    def __init__(self, separator: str) -> None:
        self._decimal = {"."} if separator == "," else set()
        self._doubtful: dict[str, str] = {}

    def read(self, cells: Sequence[str], line: int) -> list[float]:
        """Return the numbers in the cells of a line."""
        if "." in self._decimal:
            with suppress(ValueError):
                return list(map(float, cells))
        return [self._number(cell.strip(), line) for cell in cells]

    def require_unambiguous(self) -> None:
        """Refuse a table, once it is read, in which a mark may separate thousands."""
        for mark, place in self._doubtful.items():
            if mark not in self._decimal:
                raise DataError(
                    f"{place} may be a fraction or over a thousand. Save the table without "
                    "thousands separators, or with more or fewer than three decimals."
                )

    def _number(self, cell: str, line: int) -> float:
        try:
            number = float(cell.replace(",", "."))
        except ValueError:
            raise DataError(
                f"a number with no unit or thousands separator is needed, not {cell!r}."
            ) from None
        for mark in ".,":
            if mark in cell and _GROUPED.fullmatch(cell):
                self._doubtful.setdefault(mark, f"{cell!r} in line {line}")
            elif mark in cell:
                self._decimal.add(mark)
        return number
