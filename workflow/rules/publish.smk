for notebook_name, figure_names in CALL.notebooks.items():

    rule:
        name:
            f"notebook_{notebook_name}"
        input:
            notebook=PROJECT / "notebooks" / f"{notebook_name}.ipynb",
            tables=rules.aggregate.output,
        output:
            [file for name in figure_names for file in figure_files(name)],
        log:
            text=LOGS / "notebooks" / f"{notebook_name}.log",
            executed=RESULTS / "notebooks" / f"{notebook_name}.ipynb",
        localrule: True
        conda:
            ENVIRONMENT
        params:
            job=JOB,
        shell:
            "{params.job} notebook {log.text:q} {input.notebook:q} {log.executed:q} 2>> {log.text:q}"


FIGURES = [file for name in CALL.notebooks for file in getattr(rules, f"notebook_{name}").output]


rule report_page:
    input:
        outcome=CALL.published.outcome_file,
        tables=rules.aggregate.output,
        figures=FIGURES,
    output:
        report(str(RESULTS / "report.html"), caption="../report/page.rst", category="Report"),
    log:
        LOGS / "report.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=JOB,
    shell:
        "{params.job} report {log:q}"


# After the report, so that a mistake in one does not hold that up.
rule own_notebook:
    input:
        notebook=lambda wildcards: CALL.work.study.notebooks[wildcards.notebook],
        report=rules.report_page.output,
    output:
        RESULTS / "notebooks" / "{notebook}.ipynb",
    log:
        LOGS / "notebooks" / "{notebook}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        job=JOB,
    shell:
        "{params.job} notebook {log:q} {input.notebook:q} {output:q} 2>> {log:q}"
