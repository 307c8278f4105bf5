"""Text files, photos, arrays and caches, and the errors for bad input."""
