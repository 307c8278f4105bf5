"""The bridge to qiskit-machine-learning. No other package uses its private names."""
