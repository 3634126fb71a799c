"""The one engine that runs a study, for Snakemake and for the commands. Start with study.py."""
