"""Checks of the arguments that users pass, with messages that name the alternatives."""

from collections.abc import Mapping
from numbers import Integral
from typing import TypeVar

T = TypeVar("T")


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
    key = str(value).strip().lower()
    if key not in options:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(map(repr, options))}.")
    return options[key]
