"""`make kit`: pack the project, its small libraries and made-up data into one file."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from kit.data import write_data
from timetrial.common.files import PROJECT

MOST_BYTES = 45 * 10**6  # with a checkout beside it, that is under 64 MiB
FOLDERS = ("benchmarks", "config", "envs", "kit", "notebooks", "profiles", "tests", "workflow")
FILES = ("pyproject.toml", "Snakefile")
UNUSED = ("pulp/solverdir",)  # solvers for every platform; the greedy scheduler needs none
WITHOUT_A_WHEEL = "connection-pool"  # it is pure Python, so this machine can build it
LIBRARIES = """
annotated-doc annotated-types beautifulsoup4 certifi cffi charset-normalizer colorama
faster-coco-eval filelock idna ijson lightning-utilities lxml nvidia-ml-py portalocker psutil
pycparser pydantic pydantic-core requests ruamel.yaml sacrebleu segmentation-models-pytorch
soundfile soupsieve tabulate torchmetrics typing-extensions typing-inspection urllib3

argparse-dataclass conda-inject configargparse docutils dpath gitdb gitpython
greenlet humanfriendly immutables jsonschema jsonschema-specifications platformdirs pulp referencing
rpds-py smart-open smmap snakemake snakemake-interface-common snakemake-interface-executor-plugins
snakemake-interface-logger-plugins snakemake-interface-report-plugins
snakemake-interface-scheduler-plugins snakemake-interface-storage-plugins sqlalchemy sqlmodel
tenacity throttler yte

asttokens comm entrypoints executing fastjsonschema ipykernel ipython ipython-pygments-lexers
jupyter-client jupyter-core matplotlib-inline nbclient nbformat nest-asyncio2 papermill parso
pexpect prompt-toolkit ptyprocess pure-eval pyzmq stack-data tornado traitlets tzdata wcwidth
"""


def build(file: Path, python: str, arch: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for part in FOLDERS:
            skipped = shutil.ignore_patterns("__pycache__", ".*")
            shutil.copytree(PROJECT / part, folder / part, ignore=skipped)
        for name in FILES:
            shutil.copy(PROJECT / name, folder)
        shutil.copy(PROJECT / "kit/start.py", folder / "__main__.py")
        write_data(folder)
        platforms = [f"--platform=manylinux{v}_{arch}" for v in ("2014", "_2_17", "_2_26", "_2_28")]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        pip += [f"--constraint={PROJECT / 'envs/constraints.txt'}", f"--target={folder}/libraries"]
        wheels = ["--only-binary=:all:", f"--python-version={python}", *platforms]
        wheels += ["--ignore-requires-python"]  # pip would take 3.11 for 3.11.0, which some refuse
        subprocess.run([*pip, *wheels, *LIBRARIES.split()], check=True)
        subprocess.run([*pip, WITHOUT_A_WHEEL], check=True)
        for name in UNUSED:
            shutil.rmtree(folder / "libraries" / name)
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as kit:
            for path in sorted(filter(Path.is_file, folder.rglob("*"))):
                kit.write(path, path.relative_to(folder))
            kit.writestr("python", python)
    if (size := file.stat().st_size) > MOST_BYTES:
        sys.exit(f"Error: {file} has {size / 1e6:.1f} MB, and may have {MOST_BYTES / 1e6:.0f}.")
    print(f"{file}: {size / 1e6:.1f} MB, for Python {python} on {arch}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m kit.build", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path("timetrial-kit.pyz"))
    parser.add_argument("--python", default="3.12", help="the version on the other machine")
    parser.add_argument("--arch", default="x86_64", choices=["x86_64", "aarch64"])
    build(**vars(parser.parse_args()))
