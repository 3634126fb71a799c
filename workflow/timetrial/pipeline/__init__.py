"""The glue that the Snakemake rules call: its plan, its hooks, and a stage for each rule."""
