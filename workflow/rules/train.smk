# One job for all runs, so that every check has passed before the first of them starts.
rule freeze:
    input:
        data=CALL.data_receipts,
    output:
        specs=[SCRATCH.spec_file(run) for run in CALL.run_names],
    log:
        LOGS / "freeze.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=JOB,
    shell:
        "{params.job} freeze {log:q}"


# The record is not an output: Snakemake deletes outputs, and a record can cost days.
rule train:
    input:
        spec=SCRATCH.spec_file("{run}"),
    output:
        SCRATCH.receipt("train", "{run}"),
    log:
        LOGS / "train" / SCRATCH.folder.name / "{run}.log",
    priority: lambda wildcards: CALL.priority(wildcards.run)
    conda:
        ENVIRONMENT
    threads: ALL_CORES
    params:
        job=JOB,
        runs=len(CALL.work.runs),
    shell:
        "{params.job} train {log:q} {wildcards.run:q} {params.runs}"
