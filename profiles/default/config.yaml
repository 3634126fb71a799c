# Snakemake reads this by itself. It only keeps the terminal readable; no result depends on it.
quiet: [rules, progress, host, reason]
# One job runs at a time, in a fixed order, so there is nothing for a solver to optimise.
scheduler: greedy
# timetrial has a lock of its own, which no kill leaves behind.
nolock: true
rerun-incomplete: true
