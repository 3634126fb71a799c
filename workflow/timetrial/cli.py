"""The `timetrial` command. Each subcommand imports only what it needs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from timetrial.study.errors import exit_on_input_error

app = typer.Typer(
    help="Helpers around a timetrial study. The study itself runs with `snakemake --cores all`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def run(spec_file: Annotated[Path, typer.Argument(metavar="SPEC.json")]) -> None:
    """Do one run without Snakemake, and print the path of its record."""
    from timetrial.measure.launch import CrashError, launch, stop_on_sigterm
    from timetrial.pipeline.console import RunDisplay, run_result
    from timetrial.pipeline.preflight import with_own_data
    from timetrial.study.shelf import read_record
    from timetrial.study.spec import read_spec

    spec = with_own_data(read_spec(spec_file))
    display = RunDisplay(spec.label)
    stop_on_sigterm()
    try:
        path = launch(spec, sys.stderr, display.update)
    except CrashError as error:
        display.finish("left no record")
        sys.exit(f"Error: {error}")
    display.finish(run_result(read_record(path)))
    print(path)


@app.command()
def redo(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Workloads and targets, as in `measure=`."),
    ] = None,
    configfile: Annotated[
        list[Path] | None, typer.Option(help="The study file, if it is not the default study.")
    ] = None,
    config: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An override, as for Snakemake.")
    ] = None,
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
        return
    print(f"Retired {counted(len(retired), 'record')}:", *retired, sep="\n  ")
    print(f"To undo that, delete the {RETIRED} file beside each.")
    for target, reason in unserved.items():
        print(f"Warning: {target} cannot be measured here, because {reason}.")
    print(f"To measure again: {rerun_command(configfile or [], config or [])}")


def main() -> None:
    with exit_on_input_error():
        app()
