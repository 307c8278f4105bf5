"""Reading a large JSON list or object one member at a time. Parsed whole, it takes 10× its size."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from sgg_backbone.io.errors import DataError
from sgg_backbone.io.files import JSON_DECODER, open_text

WINDOW = 2**24
"""How many characters are read ahead. A longer member is parsed with the rest of the file."""

_SPACE = re.compile(r"[ \t\n\r]*")


def json_members(path: str | Path) -> Iterator[tuple[int | str, Any]]:
    """Yield each index and value of a file's list, or each key and value of its object.

    It takes what `read_json` does. Its errors do not name the file, so read it within `located`.
    """
    with open_text(path, errors="surrogatepass") as file:
        text = _Text(file)
        try:
            yield from _members(text)
        except UnicodeError:
            raise DataError("not Unicode text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            place = text.place(getattr(error, "pos", None))
            raise DataError(f"not valid JSON, or cut off: {cause}: {place}.") from None


def _members(text: "_Text") -> Iterator[tuple[int | str, Any]]:
    closing = "]" if text.take("[{") == "[" else "}"
    digests: dict[str, int] = {}
    for index in count():
        if text.peek() == closing:
            break
        if index:
            text.take(",")
        if closing == "]":
            yield index, text.value()[0]
            continue
        if text.peek() != '"':
            raise ValueError("Expecting a key in double quotes")
        key, _ = text.value()
        text.take(":")
        value, digest = text.value()
        if key not in digests:
            digests[key] = digest
            yield key, value
        elif digests[key] != digest:
            raise ValueError(f"the key {key!r} has two different values")
    text.take(closing)
    if text.peek():
        raise ValueError("Extra data")


class _Text:
    """A cursor in a file, with at least `WINDOW` characters after it in memory."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._ended = file, "", 0, False
        self._earlier_lines = self._earlier_characters = 0

    def peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._ended or len(self._text) - self._at >= WINDOW:
                return self._text[self._at : self._at + 1]
            self._read(WINDOW)

    def take(self, marks: str) -> str:
        """Pass the next character, which must be one of ``marks``."""
        if not (mark := self.peek()) or mark not in marks:
            raise ValueError(f"Expecting {' or '.join(map(repr, marks))}")
        self._at += 1
        return mark

    def value(self) -> tuple[Any, int]:
        """Pass the next value, and return it with a hash of its text."""
        self.peek()
        try:
            value, end = JSON_DECODER.raw_decode(self._text, self._at)
        except ValueError:
            if self._ended:
                raise
            self._read(-1)
            return self.value()
        start, self._at = self._at, end
        return value, hash(self._text[start:end])

    def place(self, at: int | None) -> str:
        """Describe a position in the text that is in memory, by default the cursor's."""
        at = self._at if at is None else at
        line = self._earlier_lines + self._text.count("\n", 0, at) + 1
        return f"line {line} (char {self._earlier_characters + at})"

    def _read(self, size: int) -> None:
        more = self._file.read(size)
        self._earlier_lines += self._text.count("\n", 0, self._at)
        self._earlier_characters += self._at
        self._text, self._at = self._text[self._at :] + more, 0
        self._ended = len(more) != size
