"""Forward plus backward of the exact backend, beside its peers."""
