# One job for all runs, so that every check has passed before the first of them starts.
rule freeze:
    input:
        data=rules.decode.output,
    output:
        specs=CALL.spec_files,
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
    retries: CALL.retries
    conda:
        ENVIRONMENT
    container:
        lambda wildcards: CALL.container(wildcards.run)
    threads: WHOLE_MACHINE
    resources:
        **CALL.resources(),
    params:
        job=JOB,
        runs=len(CALL.work.runs),
    message:
        "Training {wildcards.run} of {params.runs}"
    shell:
        "{params.job} train {log:q} {wildcards.run:q} {params.runs}"


# With this as the goal, the plan holds short trials in place of the runs.
rule check:
    input:
        trials=CALL.run_receipts,
    localrule: True
