"""Compile a head for a chip. A tile is a set of qubits that runs one copy of the circuit."""
