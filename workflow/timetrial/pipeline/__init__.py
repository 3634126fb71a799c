"""Only what Snakemake needs: its plan, its hooks, and a stage for each rule that calls running/."""
