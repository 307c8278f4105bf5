"""A run's settings: their types, defaults and presets."""
