"""Numbers and tables as Markdown."""

DASH = "–"


def number(value: float | None) -> str:
    return DASH if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(title: str, header: list[str], rows: list[list[str]], numeric: bool = True) -> str:
    """Return a table under its title, or nothing if it has no rows."""
    rule = ["---"] + ["---:" if numeric else "---"] * (len(header) - 1)
    lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
    return "\n".join([f"{title}:", "", *lines]) if rows else ""
