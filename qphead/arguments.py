"""Checks of the arguments that users pass, with messages that name the alternatives."""

from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# Matplotlib's other formats include one that hands the picture's text to LaTeX.
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Return ``value`` as an ``int``, or refuse it if it is not one from ``least`` to ``most``."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise ValueError(f"{name} must be a whole number {bounds}, but it is {value!r}.")


def checked_seed(seed: object) -> int | None:
    """Return a seed that both torch and NumPy take, or ``None``."""
    return None if seed is None else whole_number("seed", seed, least=0, most=2**64 - 1)


def choice(name: str, value: object, options: Mapping[str, T]) -> T:
    """Return the option that ``value`` names, ignoring letter case and surrounding spaces."""
    for key, option in options.items():
        if key.lower() == str(value).strip().lower():
            return option
    raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(map(repr, options))}.")


def picture_file(name: str, value: str | Path) -> Path:
    """Return the path of a picture to write, or refuse one whose suffix names no format."""
    path = Path(value).expanduser()
    if path.suffix.lower() not in _PICTURES or path.is_dir():
        raise ValueError(
            f"{name} must name a file that ends in {', '.join(_PICTURES)}, not {value}."
        )
    return path
