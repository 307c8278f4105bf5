"""T-CAR's treatment of triplets as a whole: which are plausible, and how to calibrate for them."""
