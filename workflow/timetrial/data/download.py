"""Bring named datasets and pretrained weights into the data folder, ahead of any timed run."""

import shutil
from pathlib import Path

from filelock import FileLock

from timetrial.study.catalog import named_datasets
from timetrial.study.errors import InputError

WEIGHTS_FILE = "model.safetensors"


def download_folder(name: str, data_dir: Path) -> Path:
    return data_dir / "downloads" / name


def download_dataset(name: str, data_dir: Path) -> None:
    """The folder appears whole, or not at all."""
    from timetrial.data.embedded import GENERATORS

    folder = download_folder(name, data_dir)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{name}.lock")):
        if folder.exists():
            return
        partial = folder.with_name(f".{name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        GENERATORS[named_datasets()[name].generator](partial)
        partial.rename(folder)


def weights_path(hub_name: str, data_dir: Path) -> Path:
    return data_dir / "weights" / hub_name / WEIGHTS_FILE


def download_weights(hub_name: str, data_dir: Path) -> None:
    path = weights_path(hub_name, data_dir)
    if path.exists():
        return
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(hub_name, WEIGHTS_FILE, local_dir=path.parent)
    except Exception as error:  # the hub's client raises its HTTP library's errors as well
        raise InputError(
            f"{WEIGHTS_FILE} of '{hub_name}' could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name and the network, or put the file at {path}."
        ) from None
