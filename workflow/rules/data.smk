# Data is fetched where Snakemake itself runs, since a cluster's compute nodes may have no network.
# Studies can share DATA, so `update` keeps Snakemake from deleting what another has just finished.
rule download:
    output:
        update(directory(DATA / "{folder}")),
    log:
        LOGS / "{folder}.log",
    wildcard_constraints:
        folder="(downloads|unpacked)/[^/]+",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.download {log:q} {wildcards.folder:q}"


rule download_weights:
    output:
        update(DATA / "weights/{repository}/model.safetensors"),
    log:
        LOGS / "weights/{repository}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.weights {log:q} {wildcards.repository:q}"


rule download_model:
    output:
        update(DATA / "models/{repository}/{part}.revision"),
    log:
        LOGS / "models/{repository}/{part}.log",
    wildcard_constraints:
        part="config|weights",
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.model {log:q} {wildcards.repository:q} {wildcards.part}"


# A checkpoint, because the size to decode to is known only once the images have been read.
checkpoint prepare_store:
    input:
        files=lambda wildcards: INVOCATION.missing_download(wildcards.dataset),
    output:
        update(DATA / "prepared/{dataset}/{version}/manifest.json"),
    log:
        LOGS / "prepare/{dataset}/{version}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.prepare {log:q} {wildcards.dataset:q}"


rule decode:
    output:
        update(DATA / "prepared/{dataset}/{version}/decoded/{size}/images"),
    log:
        LOGS / "decode/{dataset}/{version}/{size}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.decode {log:q} {wildcards.dataset:q} {wildcards.size:q}"


# The goal of `snakemake prepare`. Its job reads the checksums, and mends what is damaged.
rule prepare:
    input:
        stores=list(INVOCATION.missing_stores),
        decoded=decoded_images,
        weights=INVOCATION.missing_weights(),
    log:
        LOGS / "prepare.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: WHOLE_MACHINE
    params:
        python=PYTHON,
    shell:
        "{params.python} -m timetrial.pipeline.stages.decode {log:q}"
