"""A split's predictions as one file. docs/predictions.md describes the formats."""
