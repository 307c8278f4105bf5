"""A device's noise: error mitigation, and the checks of Aer noise models."""
