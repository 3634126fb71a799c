"""The `timetrial` command. Each subcommand imports only what it needs."""

import os
import shlex
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from timetrial.common.errors import InputError, exit_on_input_error, require_choice
from timetrial.common.files import PACKAGE, PROJECT, shown, write_atomically
from timetrial.study.loading import default_study, load_study, parsed_overrides
from timetrial.study.settings import Study
from timetrial.study.yaml_files import require_readable_by_snakemake

Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME]...", help="Workloads, targets and recipes, as in `measure=`."),
]
StudyFiles = Annotated[
    list[Path] | None, typer.Option(help="The study file, if it is not the default study.")
]
Overrides = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="An override, as for Snakemake.")
]
CsvFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table as CSV.")]
Steps = Annotated[
    int | None, typer.Option(help="By default, ten seconds' worth, from all over an epoch.")
]
WarmupSteps = Annotated[int | None, typer.Option(help="By default, 10; for logs, 0.")]
SamplesPerStep = Annotated[
    int | None, typer.Option(help="For each process. By default, they are counted.")
]
Progress = Annotated[
    str | None, typer.Option(metavar="PATTERN", help="For the step number in its output.")
]
Writes = Annotated[
    str | None,
    typer.Option(metavar="real", help="Let it change your files. By default, it cannot."),
]
Device = Annotated[str | None, typer.Option(help="By default, a GPU if there is one.")]
Processes = Annotated[int | None, typer.Option(min=1, help="How many it trains in.")]
Explain = Annotated[
    bool, typer.Option("--explain", help="Add an untimed run under torch.profiler, to say why.")
]

app = typer.Typer(
    help="Helpers around a timetrial study. The study itself runs with `snakemake --cores all`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"timetrial {metadata.version('timetrial')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(context_settings={"allow_interspersed_args": False})
def time(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    steps: Steps = None,
    warmup_steps: WarmupSteps = None,
    samples_per_step: SamplesPerStep = None,
    progress: Progress = None,
    writes: Writes = None,
    device: Device = None,
    processes: Processes = None,
    repeats: Annotated[str | None, typer.Option(help="A number, or auto. By default, 3.")] = None,
    explain: Explain = False,
    config: Overrides = None,
) -> None:
    """Time your own training script, and write a study file to go on from."""
    from timetrial.commands.time import time_command

    keys = _given(
        samples_per_step=samples_per_step, warmup_steps=warmup_steps, steps=steps, progress=progress
    )
    keys |= _given(writes=writes)
    hardware = _given(device=device, processes=processes)
    time_command(command, keys, hardware, repeats, config or [], explain)


@app.command()
def compare(
    sides: Annotated[list[str], typer.Argument(metavar="'COMMAND' 'COMMAND'...")],
    revisions: Annotated[
        str | None,
        typer.Option(metavar="OLD,NEW", help="Run one command at these git revisions, after `--`."),
    ] = None,
    setup: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Builds each revision once, untimed.")
    ] = None,
    time_limit: Annotated[
        str | None, typer.Option(metavar="20m", help="Stop then, and judge the finished runs.")
    ] = None,
    logs: Annotated[
        bool, typer.Option("--logs", help="The sides are files or folders of finished runs' logs.")
    ] = False,
    fail_if_slower: Annotated[
        str | None,
        typer.Option(metavar="5%", help="Exit with 3 if surely slower, and 4 if that is unknown."),
    ] = None,
    csv: CsvFile = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    steps: Steps = None,
    warmup_steps: WarmupSteps = None,
    samples_per_step: SamplesPerStep = None,
    progress: Progress = None,
    writes: Writes = None,
    tag: Annotated[str | None, typer.Option(help="The TensorBoard scalar to time by.")] = None,
    device: Device = None,
    processes: Processes = None,
    repeats: Annotated[str | None, typer.Option(help="By default, as many as needed.")] = None,
    explain: Explain = False,
    config: Overrides = None,
) -> None:
    """Say whether one command, commit or set of logs trains faster than another."""
    from timetrial.commands.compare_options import compare_command

    options = _given(revisions=revisions, steps=steps, warmup_steps=warmup_steps, tag=tag)
    options |= _given(samples_per_step=samples_per_step, progress=progress, repeats=repeats)
    options |= _given(device=device, processes=processes, writes=writes, explain=explain or None)
    options |= _given(setup=setup, time_limit=time_limit)
    status = compare_command(
        sides,
        options,
        config or [],
        reads_logs=logs,
        fail_if_slower=fail_if_slower,
        csv=csv,
        markdown=markdown,
    )
    raise typer.Exit(status)


@app.command(context_settings={"allow_interspersed_args": False})
def tune(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    changes: Annotated[
        str | None, typer.Option(metavar="workers,bf16", help="By default, those that could help.")
    ] = None,
    csv: CsvFile = None,
    steps: Annotated[int | None, typer.Option(help="By default, six seconds' worth.")] = None,
    warmup_steps: Annotated[int | None, typer.Option(help="By default, 10.")] = None,
    samples_per_step: SamplesPerStep = None,
    writes: Writes = None,
    device: Device = None,
    processes: Processes = None,
    repeats: Annotated[int | None, typer.Option(min=2, help="By default, 2 to 6 of each.")] = None,
    config: Overrides = None,
) -> None:
    """Try changes that could make your script faster, and print the edits that do."""
    from timetrial.commands.tune import tune

    keys = _given(samples_per_step=samples_per_step, warmup_steps=warmup_steps, steps=steps)
    keys |= _given(writes=writes)
    hardware = _given(device=device, processes=processes)
    raise typer.Exit(
        tune(command, keys, hardware, changes, repeats, parsed_overrides(config or []), csv)
    )


@app.command()
def explain(
    old: Annotated[Path, typer.Argument(metavar="OLD.json")],
    new: Annotated[Path, typer.Argument(metavar="NEW.json")],
    csv: CsvFile = None,
) -> None:
    """Say where a step of one torch.profiler trace takes longer than a step of another."""
    from timetrial.commands.explain import explain

    explain(old, new, csv)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a study folder, in which `snakemake --cores all` works."""
    from timetrial.commands.init import make_study_folder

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
    from timetrial.commands.run import run

    run(spec_file, rendezvous, node_rank)


@app.command()
def check(
    names: Names = None,
    configfile: StudyFiles = None,
    config: Overrides = None,
    workflow_profile: Annotated[
        Path | None, typer.Option(help="A cluster's profile, to check on its nodes.")
    ] = None,
) -> None:
    """Try the missing runs for a few steps each, and print the hours that they need."""
    from timetrial.commands.fit import warnings
    from timetrial.common.messages import say
    from timetrial.running.console import study_arguments

    for file in configfile or []:
        require_readable_by_snakemake(file)
    with suppress(InputError):  # the check itself then names the fault
        for warning in warnings(_study(configfile, config), _each_name(names)):
            say(warning)
    settings = list(config or [])
    if names:
        settings.append(f"measure={','.join(names)}")
    where = f"--workflow-profile={workflow_profile}" if workflow_profile else "--cores=all"
    # With the goal `check`, pipeline/trials.py plans trials in place of the runs.
    words = ["-m", "snakemake", "check", f"--snakefile={PROJECT / 'Snakefile'}", where]
    words += study_arguments(configfile or [], settings)
    os.execv(sys.executable, [sys.executable, *words])


@app.command()
def fit(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL | NAME...]", help="A model, or parts of a study."),
    ] = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="A100,H100", help="For a MODEL, with no study file.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="By default, 32.")] = None,
    sequence_length: Annotated[int | None, typer.Option(help="By default, 512.")] = None,
    image_size: Annotated[int | None, typer.Option(help="By default, 224.")] = None,
    lora: Annotated[int | None, typer.Option(metavar="RANK", help="Train only LoRA.")] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="stock,tuned", help="By default, tuned.")
    ] = None,
    csv: CsvFile = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the table as Markdown.")
    ] = None,
    configfile: StudyFiles = None,
    config: Overrides = None,
) -> None:
    """Predict the memory that a model or a study needs, with no GPU and no weights."""
    from timetrial.commands.fit import Output, fit
    from timetrial.commands.fit_model import fit_model

    keys = _given(batch_size=batch_size, sequence_length=sequence_length, image_size=image_size)
    if lora is not None:
        keys["lora"] = {"rank": lora}
    if gpu is None:
        if keys or recipe or any("/" in name for name in names or []):
            raise InputError("for a model, name its GPUs too, as in `--gpu A100,H100`.")
        fit(_study(configfile, config), _each_name(names), Output(csv, markdown))
    elif configfile or config or len(names or []) != 1:
        raise InputError(
            "--gpu takes one model and no study, as in `timetrial fit resnet50 --gpu A100`."
        )
    else:
        fit_model((names or [])[0], gpu, keys, recipe or "tuned", Output(csv, markdown))


@app.command()
def status(configfile: StudyFiles = None, config: Overrides = None) -> None:
    """Show what is measured, stale, failed or missing, and why."""
    from timetrial.commands.status import status

    for file in configfile or []:
        require_readable_by_snakemake(file)
    print(status(_study(configfile, config)))


@app.command()
def download(
    name: Annotated[str, typer.Argument(help="A name in config/datasets.yaml.")],
    data_dir: Annotated[Path, typer.Option(help="The study's `data_dir`.")] = Path("data"),
) -> None:
    """Download and unpack one named dataset, and print its folder."""
    from timetrial.common.messages import say
    from timetrial.data.fetch.download import download_dataset, download_folder
    from timetrial.study.datasets import named_datasets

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
    on: Annotated[
        str | None, typer.Option(metavar="HARDWARE", help="Only records from this hardware.")
    ] = None,
    profiles: Annotated[
        bool, typer.Option("--profiles", help="Only the profiled runs of `explain`.")
    ] = False,
) -> None:
    """Retire records, so that the next `snakemake` measures them again. Nothing is deleted."""
    from timetrial.commands.redo import redo

    study = _study(configfile, config)
    redo(study, _each_name(names), stale, on, configfile or [], config or [], profiles)


@app.command()
def notebook(
    name: Annotated[str, typer.Argument(metavar="FIGURE", help="Such as speedup.")],
    configfile: StudyFiles = None,
) -> None:
    """Copy a figure's notebook to beside the study file, for you to change."""
    from timetrial.publish.contents import FIGURES, built_in_notebook

    study = _study(configfile, None)
    file = configfile[-1] if configfile else default_study()
    text = built_in_notebook(require_choice(name, sorted(FIGURES), "figure")).read_text("utf-8")
    folder = Path() if file.absolute().is_relative_to(PACKAGE) else file.parent
    copy = folder / f"{name}.ipynb"
    if copy.exists():
        raise InputError(f"{shown(copy)} exists already. Edit it, or move it away first.")
    results = Path(os.path.relpath(study.results, folder)).as_posix()  # for Jupyter
    write_atomically(copy, text.replace("../results/default", results))
    print(
        f"Copied the notebook to {shown(copy)}. To make the study draw with it, add this to "
        f"{shown(file)}:\n\nnotebooks:\n  {name}: {copy.name}"
    )


@app.command()
def verify(configfile: StudyFiles = None, config: Overrides = None) -> None:
    """Compute every table again from the records, and name each number that differs."""
    from timetrial.commands.verify import verify

    print(verify(_study(configfile, config)))


@app.command()
def archive(
    configfile: StudyFiles = None,
    config: Overrides = None,
    output: Annotated[Path | None, typer.Option(help="By default, STUDY-archive.zip.")] = None,
) -> None:
    """Write the deposit for Zenodo or for artifact evaluation, and print its path."""
    from timetrial.commands.archive import write_archive

    print(write_archive(_study(configfile, config), output))


def _each_name(names: list[str] | None) -> list[str]:
    return [name for words in names or [] for name in words.split(",") if name]


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _study(files: list[Path] | None, settings: list[str] | None) -> Study:
    return load_study(files or [], parsed_overrides(settings or []))


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # such as µs, in ASCII
    with exit_on_input_error():
        app()
