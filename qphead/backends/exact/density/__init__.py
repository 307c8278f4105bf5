"""Density matrices, as real vectors of Pauli expectation values, for circuits with noise."""
