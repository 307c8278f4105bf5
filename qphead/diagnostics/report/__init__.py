"""Circuits, layers and heads side by side, as tables, plain data and one HTML page."""
