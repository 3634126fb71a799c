"""What a run asks of a scheduler, and the commands that run it as a Kubernetes Job."""
