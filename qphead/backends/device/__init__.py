"""Real and simulated devices: routing, tiling, mitigation, budgets and job folders."""
