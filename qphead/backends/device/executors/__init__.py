"""Executors run jobs, on IBM Quantum, another provider, or Aer with a device's noise."""
