"""Jobs on a device: their limits, their budget, and the job folder that records them."""
