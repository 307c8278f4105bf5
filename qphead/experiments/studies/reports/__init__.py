"""A study's results as tables, figures and files."""
