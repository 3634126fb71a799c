"""What a run measures besides its time."""
