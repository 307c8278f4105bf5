"""Compile a head for a chip: routing, tiles, and the check of the result."""
