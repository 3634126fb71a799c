from timetrial.analysis.columns import COLUMNS
from timetrial.publish.contents import DOCUMENTS


# This call's receipts stop here. As inputs of `aggregate` they would differ in every call, and
# Snakemake would rebuild the report each time.
rule collect:
    input:
        data=CALL.data_receipts,
        runs=CALL.run_receipts,
    output:
        SCRATCH.outcome_file,
    log:
        LOGS / "collect.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=JOB,
    shell:
        "{params.job} collect {log:q}"


rule aggregate:
    input:
        outcome=CALL.published.outcome_file,
    output:
        report(
            [str(RESULTS / "tables" / f"{table}.csv") for table in COLUMNS],
            caption="../report/table.rst",
            category="Tables",
        ),
        [RESULTS / "tables" / name for name in DOCUMENTS],
    log:
        LOGS / "aggregate.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=JOB,
    shell:
        "{params.job} aggregate {log:q}"
