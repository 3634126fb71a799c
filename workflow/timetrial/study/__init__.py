"""Settings, the plan of runs, fingerprints and the record format."""
