"""`timetrial init`: a folder for a study, apart from timetrial's own files."""

from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import PROJECT, files_in

SNAKEFILE = """\
from timetrial import SNAKEFILE


include: SNAKEFILE


# Snakemake takes its default target only from the file that it starts with.
rule default:
    default_target: True
    input:
        rules.all.input,
"""
IGNORED = """\
# Records (results/*/runs/) are source data, so they are not ignored: commit them.
/results/*/notebooks/
/results/*/checkpoints/
/*-archive.zip
/data/
/logs/
/.timetrial/
/.snakemake/
/.venv/
__pycache__/
"""
COPIED = ("config", "docs", "envs", "profiles")
NOT_COPIED = ("datasets.yaml", "example.yaml", "runs.csv", "announced.csv")  # the package's own


def make_study_folder(folder: Path) -> None:
    files = {Path("Snakefile"): SNAKEFILE.encode(), Path(".gitignore"): IGNORED.encode()}
    for path in (path for name in COPIED for path in files_in(PROJECT / name)):
        if path.name not in NOT_COPIED:
            files[path.relative_to(PROJECT)] = path.read_bytes()
    if (folder / ".gitignore").exists():
        del files[Path(".gitignore")]
    if taken := [folder / name for name in files if (folder / name).exists()]:
        raise InputError(f"{taken[0]} exists already, and nothing was changed. Name a new folder.")
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error.strerror}). Name another.") from None
