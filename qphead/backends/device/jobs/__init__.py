"""Jobs on a device: their circuits, limits, budget, and the job folder that records them."""
