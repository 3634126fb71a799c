from timetrial.analysis.columns import COLUMNS


# Receipts have new names in every invocation. As inputs of `aggregate`, they would make Snakemake
# rebuild the report each time. So they stop here, and the report depends on this rule's digest.
rule collect:
    input:
        runs=lambda wildcards: finished_runs(math.inf),
    output:
        SCRATCH.outcome_file,
    log:
        LOGS / "collect.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.collect {log:q}"


rule aggregate:
    input:
        outcome=OUTCOME,
    output:
        report(
            [str(RESULTS / "tables" / f"{table}.csv") for table in COLUMNS],
            caption="../report/table.rst",
            category="Tables",
        ),
    log:
        LOGS / "aggregate.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.aggregate {log:q}"


# `aggregate` writes one of these only if its table has rows. This rule lets it be a goal.
rule document:
    input:
        tables=rules.aggregate.output,
    output:
        update(RESULTS / "tables" / "{document}"),
    log:
        LOGS / "documents" / "{document}.log",
    wildcard_constraints:
        document=r"[\w-]+\.(md|tex)",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.document {log:q} {wildcards.document:q}"
