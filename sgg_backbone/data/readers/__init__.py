"""What the readers of all formats share: finding files, and checking their records."""
