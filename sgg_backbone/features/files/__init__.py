"""Feature files: a detector's boxes and features, which stand in for the photos.

docs/feature-files.md describes the format.
"""
