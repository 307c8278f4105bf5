"""A device's noise: the signal that is expected to survive it, and error mitigation."""
