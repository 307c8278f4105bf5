"""Who runs a job: IBM Quantum, another provider, or Aer with a device's noise."""
