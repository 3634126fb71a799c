for notebook_name, figure_names in CALL.notebooks.items():

    rule:
        name:
            f"notebook_{notebook_name}"
        input:
            notebook=PROJECT / "notebooks" / f"{notebook_name}.ipynb",
            tables=rules.aggregate.output,
        output:
            expand(
                RESULTS / "figures" / "{figure}.{format}",
                figure=figure_names,
                format=["svg", "pdf", "png"],
            ),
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
        RESULTS / "report.html",
    log:
        LOGS / "report.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        job=JOB,
    shell:
        "{params.job} report {log:q}"
