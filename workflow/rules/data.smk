rule download:
    output:
        SCRATCH.receipt("download", "{dataset}"),
    log:
        LOGS / "download" / "{dataset}.log",
    conda:
        ENVIRONMENT
    params:
        job=JOB,
    shell:
        "{params.job} download {log:q} {wildcards.dataset:q}"


rule download_weights:
    output:
        SCRATCH.receipt("weights", "{workload}"),
    log:
        LOGS / "weights" / "{workload}.log",
    conda:
        ENVIRONMENT
    params:
        job=JOB,
    shell:
        "{params.job} weights {log:q} {wildcards.workload:q}"


rule prepare_store:
    input:
        download=lambda wildcards: CALL.download_for(wildcards.source),
    output:
        SCRATCH.receipt("prepare", "{source}"),
    log:
        LOGS / "prepare" / "{source}.log",
    conda:
        ENVIRONMENT
    threads: ALL_CORES
    params:
        job=JOB,
    shell:
        "{params.job} prepare {log:q} {wildcards.source:q}"
