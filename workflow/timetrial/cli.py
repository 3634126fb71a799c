"""The `timetrial` command. Each subcommand imports only what it needs."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from timetrial.study.errors import exit_on_input_error, require_choice

Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME]...", help="Workloads and targets, as in `measure=`."),
]
StudyFiles = Annotated[
    list[Path] | None, typer.Option(help="The study file, if it is not the default study.")
]
Overrides = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="An override, as for Snakemake.")
]

app = typer.Typer(
    help="Helpers around a timetrial study. The study itself runs with `snakemake --cores all`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a study folder, in which `snakemake --cores all` works."""
    from timetrial.pipeline.study_folder import make_study_folder

    make_study_folder(folder)
    print(f"Edit {folder / 'config' / 'config.yaml'}, or run it as it is:")
    print(f"  cd {shlex.quote(str(folder))} && snakemake --cores all")


@app.command()
def run(
    spec_file: Annotated[Path, typer.Argument(metavar="SPEC.json")],
    rendezvous: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Node 0, for a target with `nodes`.")
    ] = None,
    node_rank: Annotated[int, typer.Option(min=0, help="This node's number, from 0.")] = 0,
) -> None:
    """Do one run without Snakemake, and print the path of its record."""
    from timetrial.measure.handover import InterruptedRunError
    from timetrial.measure.launch import CrashError, launch
    from timetrial.measure.torchrun import node_at
    from timetrial.pipeline.console import RunDisplay, run_result, say
    from timetrial.pipeline.preflight import with_own_data
    from timetrial.study.files import exclusively
    from timetrial.study.shelf import read_record
    from timetrial.study.spec import read_spec

    spec = with_own_data(read_spec(spec_file))
    display = RunDisplay(spec.label)
    lock = spec.checkpoint.with_suffix(f".{node_rank}.lock" if node_rank else ".lock")
    try:
        with exclusively(lock, lambda: say("  waiting for another process with this run")):
            path = launch(spec, sys.stderr, display.update, node_at(rendezvous, node_rank, spec))
    except InterruptedRunError as stop:
        display.finish(str(stop))
        sys.exit("Interrupted. The same command goes on from the last checkpoint.")
    except CrashError as error:
        display.finish("left no record")
        sys.exit(f"Error: {error}")
    display.finish(run_result(read_record(path)) if path else "done; node 0 has the record")
    if path:
        print(path)


@app.command()
def check(
    names: Names = None,
    configfile: StudyFiles = None,
    config: Overrides = None,
    workflow_profile: Annotated[
        Path | None, typer.Option(help="A cluster's profile, to check on its nodes.")
    ] = None,
) -> None:
    """Rehearse the missing runs for a few steps each, and print the hours that they need."""
    from timetrial.pipeline.console import study_arguments
    from timetrial.study.files import PROJECT

    settings = [*(config or []), *([f"measure={','.join(names)}"] if names else [])]
    where = f"--workflow-profile={workflow_profile}" if workflow_profile else "--cores=all"
    words = [
        sys.executable,
        "-m",
        "snakemake",
        "check",
        f"--snakefile={PROJECT / 'Snakefile'}",
        where,
    ]
    os.execv(sys.executable, [*words, *study_arguments(configfile or [], settings)])


@app.command()
def status(configfile: StudyFiles = None, config: Overrides = None) -> None:
    """Show what is measured, stale, failed or missing, and why."""
    from timetrial.pipeline.status import status
    from timetrial.study.loading import load_study, parsed_overrides

    print(status(load_study(configfile or [], parsed_overrides(config or []))))


@app.command()
def download(
    name: Annotated[str, typer.Argument(help="A name in config/datasets.yaml.")],
    data_dir: Annotated[Path, typer.Option(help="The study's `data_dir`.")] = Path("data"),
) -> None:
    """Download and unpack one named dataset, and print its folder."""
    from timetrial.data.download import download_dataset, download_folder
    from timetrial.pipeline.console import say
    from timetrial.study.catalog import named_datasets

    download_dataset(require_choice(name, named_datasets(), "dataset"), data_dir, say)
    print(download_folder(name, data_dir))


@app.command()
def redo(
    names: Names = None,
    configfile: StudyFiles = None,
    config: Overrides = None,
    stale: Annotated[
        bool, typer.Option("--stale", help="Only records whose data or code has changed.")
    ] = False,
) -> None:
    """Retire records, so that the next `snakemake` measures them again. Nothing is deleted."""
    from timetrial.pipeline.console import rerun_command
    from timetrial.pipeline.redo import redo
    from timetrial.study.loading import load_study, parsed_overrides
    from timetrial.study.shelf import RETIRED
    from timetrial.study.words import counted

    study = load_study(configfile or [], parsed_overrides(config or []))
    chosen = [name for words in names or [] for name in words.split(",") if name]
    retired, unserved = redo(study, chosen, stale)
    if not retired:
        print(f"No record in {study.runs_dir} matches, so none was retired.")
        print("For another study, add --configfile.")
        return
    print(f"Retired {counted(len(retired), 'record')}:", *retired, sep="\n  ")
    print(f"To undo that, delete the {RETIRED} file beside each.")
    for target, reason in unserved.items():
        print(f"Warning: {target} cannot be measured here, because {reason}.")
    print(f"To measure again: {rerun_command(configfile or [], config or [])}")


@app.command()
def verify(configfile: StudyFiles = None, config: Overrides = None) -> None:
    """Compute every table again from the records, and name each number that differs."""
    from timetrial.pipeline.verification import verify
    from timetrial.study.loading import load_study, parsed_overrides

    print(verify(load_study(configfile or [], parsed_overrides(config or []))))


@app.command()
def archive(
    configfile: StudyFiles = None,
    config: Overrides = None,
    output: Annotated[Path | None, typer.Option(help="By default, STUDY-archive.zip.")] = None,
) -> None:
    """Write the deposit for Zenodo or for artifact evaluation, and print its path."""
    from timetrial.pipeline.archive import write_archive
    from timetrial.study.loading import load_study, parsed_overrides

    print(write_archive(load_study(configfile or [], parsed_overrides(config or [])), output))


def main() -> None:
    with exit_on_input_error():
        app()
