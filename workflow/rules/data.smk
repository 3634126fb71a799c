# Data is fetched where Snakemake itself runs: a cluster's compute nodes may have no network.
rule prepare:
    input:
        data=SCRATCH.receipt("decode", "all"),
    localrule: True


rule download:
    output:
        SCRATCH.receipt("download", "{dataset}"),
    log:
        LOGS / "download" / "{dataset}.log",
    localrule: True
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
    localrule: True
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
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        job=JOB,
    shell:
        "{params.job} prepare {log:q} {wildcards.source:q}"


rule decode:
    input:
        data=CALL.data_receipts,
    output:
        SCRATCH.receipt("decode", "all"),
    log:
        LOGS / "decode.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        job=JOB,
    shell:
        "{params.job} decode {log:q}"
