"""Records to tidy tables: speedups, intervals and checks."""
