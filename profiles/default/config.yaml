# Snakemake loads this profile automatically. It keeps the terminal readable, and affects no result.
quiet: [rules, progress, host, reason]
# One job runs at a time, in a fixed order, so Snakemake's simplest scheduler is enough.
scheduler: greedy
# Turn off Snakemake's lock. timetrial has its own, which is released even if the process is killed.
nolock: true
rerun-incomplete: true
