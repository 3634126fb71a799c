usage:
  mandatory-flags:
    desc: Install the timetrial package beside Snakemake first, as the README says.
    flags:
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: true
