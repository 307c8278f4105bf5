"""Messages and progress bars on standard error, for stages that take long."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def with_bar(
    items: Iterable[T], description: str, total: int | None = None, done: int = 0
) -> Iterable[T]:
    """Yield the items, while a terminal shows a bar that starts at ``done`` of ``total``."""
    hidden = not console.is_terminal
    return track(items, description, total, done, console=console, transient=True, disable=hidden)
