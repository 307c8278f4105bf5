"""Aligning boxes with their photos, and finding images that two data sets share."""
