"""Predictions as pictures and as graphs of names."""
