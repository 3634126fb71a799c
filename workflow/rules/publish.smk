for notebook_name, figure_names in INVOCATION.notebooks.items():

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
            python=PYTHON,
            name=notebook_name,
        shell:
            "{params.python} -m timetrial.pipeline.stages.notebook {log.text:q} {params.name:q} "
            "{input.notebook:q} 2>> {log.text:q}"


FIGURES = [
    file for name in INVOCATION.notebooks for file in getattr(rules, f"notebook_{name}").output
]


rule report_page:
    input:
        outcome=OUTCOME,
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
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.report {log:q}"


# The user's notebooks run after the report, so that a mistake in one cannot block it.
rule own_notebook:
    input:
        notebook=lambda wildcards: STUDY.notebooks[wildcards.notebook],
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
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.notebook {log:q} {wildcards.notebook:q} "
        "{input.notebook:q} 2>> {log:q}"
