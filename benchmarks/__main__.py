"""`make bench`. Run nothing beside it."""

import argparse
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from benchmarks.bench import Bench
from timetrial.common.machine import this_machine

USUAL = ["training", "input", "overhead", "hook", "startup", "scale", "preparation", "trace", "fit"]
LONG = ["quality", "forecast", "verdicts", "gate", "compare", "default", "report", "sharding"]
LONG += ["time", "writes", "job", "gpu", "chats", "tune", "tune_in_vain"]


def main() -> None:
    machine = this_machine()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(USUAL + LONG)}")
    parser.add_argument("--device", default="cuda" if machine.gpus else "cpu")
    parser.add_argument("--rounds", type=int, default=12, help="turns for each contestant")
    parser.add_argument("--models", nargs="+", default=[], help="of config/six-models.yaml")
    parser.add_argument("--compile", action="store_true", help="add compiled peers")
    parser.add_argument("--folder", type=Path, help="keep data and records here, to go on later")
    options = vars(parser.parse_args())
    kept = options.pop("folder")
    parts = options.pop("parts") or USUAL
    if unknown := set(parts) - {*USUAL, *LONG}:
        parser.error(f"there is no part '{min(unknown)}'")
    hardware = machine.gpus[0] if options["device"] == "cuda" else machine.cpu
    print(f"{hardware}, {machine.cores} cores, torch {version('torch')}, timm {version('timm')}")
    with tempfile.TemporaryDirectory(prefix="timetrial-bench-") as folder:
        bench = Bench((kept or Path(folder)).absolute(), machine.cores, **options)
        bench.folder.mkdir(parents=True, exist_ok=True)
        for part in parts:
            module = import_module(f"benchmarks.{part}")
            print(f"\n## {module.__doc__.splitlines()[0]}\n", flush=True)
            module.measure(bench)


if __name__ == "__main__":
    main()
