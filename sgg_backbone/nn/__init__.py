"""What all networks share: losses, mixed precision and distributed training."""
