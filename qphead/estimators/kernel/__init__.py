"""The fidelity kernel: from simulated states, or from overlap circuits on any backend."""
