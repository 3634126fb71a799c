# On this machine, one job prepares and does all runs. No record is an output of a rule: Snakemake
# deletes outputs, and a record can cost days.
rule measure:
    input:
        downloads=INVOCATION.missing_downloads(generated=False),
    output:
        SCRATCH.measured_file,
    log:
        LOGS / "measure.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.measure {log:q}"


# On a cluster, or with conda or containers, the next three rules give each run a job of its own.
# This one is for all runs, so that every check has passed before the first of them starts.
rule freeze:
    input:
        downloads=INVOCATION.missing_downloads(),
        stores=INVOCATION.missing_stores,
    output:
        specs=[SCRATCH.spec_file(run) for run in INVOCATION.runs],
    log:
        LOGS / "freeze.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.freeze {log:q}"


rule train:
    input:
        spec=SCRATCH.spec_file("{run}"),
    output:
        SCRATCH.receipt("{run}"),
    log:
        LOGS / "train" / SCRATCH.folder.name / "{run}.log",
    priority: lambda wildcards: INVOCATION.priority(wildcards.run)
    retries: INVOCATION.retries
    conda:
        ENVIRONMENT
    container:
        lambda wildcards: INVOCATION.container(wildcards.run)
    threads: WHOLE_MACHINE
    resources:
        **INVOCATION.resources(),
    params:
        python=PYTHON,
        runs=lambda wildcards: len(INVOCATION.runs),
    message:
        "Training {wildcards.run} of {params.runs}"
    shell:
        "{params.python} -m timetrial.pipeline.stages.train {log:q} {wildcards.run:q}"


# After each wave of runs, this adds those that `repeats: auto` or a disturbance calls for.
checkpoint replan:
    input:
        runs=lambda wildcards: receipts_up_to(int(wildcards.wave)),
    output:
        SCRATCH.wave_file("{wave}"),
    log:
        LOGS / "replan" / "{wave}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.replan {log:q} {wildcards.wave:q}"


# With this as the goal, the plan holds short trials in place of the runs.
rule check:
    input:
        trials=finished_runs(0),
    localrule: True
