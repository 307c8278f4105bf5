"""The compiler: from a Qiskit circuit to a plan of RY layers, diagonals and permutations."""
