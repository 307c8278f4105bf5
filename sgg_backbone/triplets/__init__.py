"""T-CAR's zero-shot methods: finding plausible unseen triplets, and calibrating logits for them."""
