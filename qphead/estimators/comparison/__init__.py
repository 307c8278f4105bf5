"""A trained circuit against its controls, on the same folds of any data."""
