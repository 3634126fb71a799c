include: "workflow/Snakefile"


# Snakemake takes its default target only from the file that it starts with.
rule default:
    default_target: True
    input:
        rules.all.input,
