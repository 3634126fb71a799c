# One job, so that notebooks can share kernels. It runs only those that are out of date.
rule figures:
    input:
        notebooks=list(INVOCATION.work.figures.values()),
        tables=rules.aggregate.output,
    output:
        [file for name in INVOCATION.work.figures for file in reported_files(name)],
    log:
        LOGS / "figures.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: MOST_KERNELS
    params:
        python=PYTHON,
        notebooks=list(STUDY.notebooks),
        texts=[sha256_of(path) for path in INVOCATION.work.figures.values()],
    shell:
        "{params.python} -m timetrial.pipeline.stages.figures {log:q} {log:q} {threads}"


rule report_page:
    input:
        outcome=OUTCOME,
        tables=rules.aggregate.output,
        figures=rules.figures.output,
    output:
        report(str(RESULTS / "report.html"), caption="../report/page.rst", category="Report"),
    log:
        LOGS / "report.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        python=PYTHON,
        notebooks=list(STUDY.notebooks),
    shell:
        "{params.python} -m timetrial.pipeline.stages.report {log:q}"


# These run after the report, so that a mistake in one cannot block it. Each adds its figures to it.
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
        text=lambda wildcards: sha256_of(STUDY.notebooks[wildcards.notebook]),
    shell:
        "{params.python} -m timetrial.pipeline.stages.notebook {log:q} {log:q} {wildcards.notebook:q}"
