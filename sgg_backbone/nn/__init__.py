"""Building blocks of networks: box geometry, losses, seeds, mixed precision and multi-GPU."""
