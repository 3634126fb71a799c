"""What the user asked for: the settings, their fingerprints, and the plan of runs."""
