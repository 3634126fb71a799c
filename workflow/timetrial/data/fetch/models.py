"""Bring a Hugging Face model's files into the data folder, ahead of any timed run."""

import json
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import digest, sha256_of, write_atomically
from timetrial.study.user_files import is_folder

CONFIG = "config.json"
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.jinja"]  # config and tokenizer; no code
WEIGHTS = ("model.safetensors", "model.safetensors.index.json")  # whole, or the list of its shards
FIXES = {
    "GatedRepoError": "Accept its licence on its page, and log in with `hf auth login`.",
    "RepositoryNotFoundError": "Check its spelling. If it is private, run `hf auth login`. "
    "For a folder, start its path with ./",
}


def download_marker(name: str, data_dir: Path, with_weights: bool) -> Path:
    """A file that holds the revision, once the download is complete."""
    return data_dir / "models" / name / ("weights.revision" if with_weights else "config.revision")


def model_folder(name: str, data_dir: Path) -> Path:
    return Path(name) if is_folder(name) else data_dir / "models" / name


def revision_of(name: str, data_dir: Path) -> str | None:
    marker = download_marker(name, data_dir, with_weights=False)
    return marker.read_text() if not is_folder(name) and marker.exists() else None


def download_model(name: str, data_dir: Path, *, with_weights: bool) -> Path:
    """Return its folder. Weights that are fetched later come from the revision of the config."""
    folder = model_folder(name, data_dir)
    if is_folder(name) and not folder.is_dir():
        raise InputError(f"there is no folder {name}. Its path starts from the study file.")
    if not is_folder(name) and not download_marker(name, data_dir, False).exists():
        revision = _download(name, folder, SMALL_FILES, None)
        write_atomically(download_marker(name, data_dir, False), revision)
    if with_weights and not is_folder(name) and not download_marker(name, data_dir, True).exists():
        revision = _download(name, folder, _weight_names(folder), revision_of(name, data_dir))
        _require_weights(name, folder)
        write_atomically(download_marker(name, data_dir, True), revision)
    elif with_weights:
        _require_weights(name, folder)
    return folder


def files_hash(folder: Path, with_weights: bool) -> str:
    """A hash of what a model is built from. A copy in another folder has the same."""
    names = [CONFIG, *(_weight_names(folder) if with_weights else [])]
    return digest([sha256_of(folder / name) for name in names])


def _weight_names(folder: Path) -> list[str]:
    if (index := folder / WEIGHTS[1]).exists():
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    return [WEIGHTS[0]]


def _require_weights(name: str, folder: Path) -> None:
    if missing := [each for each in _weight_names(folder) if not (folder / each).is_file()]:
        raise InputError(
            f"'{name}' has no {missing[0]}, and pickled weights are not read. Name a model in "
            "the safetensors format, or set `pretrained: false`."
        )


def _download(name: str, folder: Path, patterns: list[str], revision: str | None) -> str:
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        revision = revision or str(HfApi().model_info(name).sha)
        snapshot_download(
            name,
            revision=revision,
            local_dir=folder,
            allow_patterns=patterns,
            ignore_patterns="*/*",
        )
    except Exception as error:  # the hub's client raises its HTTP library's errors as well
        kind = type(error).__name__
        raise InputError(
            f"'{name}' could not be downloaded from Hugging Face ({kind}). "
            + FIXES.get(kind, "Check the name and the network.")
        ) from None
    return revision
