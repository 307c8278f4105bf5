"""The user's own circuits, classes and functions, as values of settings."""
