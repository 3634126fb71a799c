"""Bring models, tokenizers and weights from Hugging Face into the data folder, at one revision."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import digest, sha256_of, write_atomically
from timetrial.common.messages import say
from timetrial.study.user_files import WEIGHTS_FILE, is_folder, is_local
from timetrial.study.workload import Workload

CONFIG = "config.json"
SHARD_LIST = "model.safetensors.index.json"
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt")
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.jinja"]  # config and tokenizer; no code
CONFIG_MARKER = "config.revision"
WEIGHTS_MARKER = "weights.revision"
FIXES = {
    "GatedRepoError": "Accept its licence on its page, and log in with `hf auth login`.",
    "RepositoryNotFoundError": "Check its spelling. If it is private, run `hf auth login`. "
    "For a folder, start its path with ./",
}


def download_marker(name: str, data_dir: Path, with_weights: bool) -> Path:
    """A file that holds the revision, once the download is complete."""
    return data_dir / "models" / name / (WEIGHTS_MARKER if with_weights else CONFIG_MARKER)


def model_folder(name: str, data_dir: Path) -> Path:
    return Path(name) if is_folder(name) else data_dir / "models" / name


def revision_of(name: str, data_dir: Path) -> str | None:
    marker = download_marker(name, data_dir, with_weights=False)
    return marker.read_text() if not is_folder(name) and marker.exists() else None


def download_model(name: str, data_dir: Path, *, with_weights: bool) -> Path:
    """Fetch what is missing of a model, or check the user's own folder. Returns the folder."""
    folder = model_folder(name, data_dir)
    marker = download_marker(name, data_dir, with_weights=False)
    if is_folder(name):
        if not folder.is_dir():
            raise InputError(f"there is no folder {name}. Its path starts from the study file.")
    elif not marker.exists():
        say(f"Downloading the config of {name}")
        write_atomically(marker, _download(name, folder, SMALL_FILES, revision=None))
    if with_weights:
        fix = "Name a model in the safetensors format, or set `pretrained: false`."
        _add_weights(name, _weight_names(folder), data_dir, fix)
    return folder


def own_weights(weights: str, data_dir: Path) -> Path:
    """Where the user keeps a workload's `weights`, if they are not to be downloaded."""
    return Path(weights) if is_local(weights) else data_dir / "weights" / weights / WEIGHTS_FILE


def has_own_weights(weights: str, data_dir: Path) -> bool:
    return is_local(weights) or own_weights(weights, data_dir).exists()


def weights_path(weights: str, data_dir: Path) -> Path:
    if has_own_weights(weights, data_dir):
        return own_weights(weights, data_dir)
    return model_folder(weights, data_dir) / WEIGHTS_FILE


def download_weights(workload: Workload, data_dir: Path) -> None:
    """Fetch the file that a workload's `weights` names, or check the user's own."""
    weights = str(workload.weights)
    path = weights_path(weights, data_dir)
    if not has_own_weights(weights, data_dir):
        try:
            download_model(weights, data_dir, with_weights=False)
            _add_weights(weights, [WEIGHTS_FILE], data_dir, "Name a repository that has one.")
        except InputError as error:
            own = own_weights(weights, data_dir)
            raise InputError(f"{error} You can also put the file at {own}.") from None
    elif not path.is_file():
        raise InputError(
            f"there is no file {weights}. Check the path; it starts from the study file."
        )
    needs_config = workload.tokenizing and not workload.has_model_file
    if needs_config and not path.with_name(CONFIG).exists():
        shutil.copy(file_for_weights(weights, [CONFIG], data_dir), path.parent)


def file_for_weights(weights: str, choices: Sequence[str], data_dir: Path) -> Path:
    """The first of these small files that goes with the weights: the user's, or the hub's."""
    own_folder = own_weights(weights, data_dir).parent
    if found := _first_in(own_folder, choices):
        return found
    wanted = " or ".join(choices)
    if is_local(weights):
        raise InputError(f"{wanted} must be beside {weights}. Put it there.")
    if found := _first_in(download_model(weights, data_dir, with_weights=False), choices):
        return found
    raise InputError(f"'{weights}' has no {wanted}. Put one into {own_folder}.")


def files_hash(folder: Path, with_weights: bool, hash_of: Callable[[Path], str] = sha256_of) -> str:
    """A hash of what a model is built from. A copy in another folder has the same."""
    names = [CONFIG]
    if with_weights:
        names += _weight_names(folder)
    return digest([hash_of(folder / name) for name in names])


def _first_in(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def _weight_names(folder: Path) -> list[str]:
    index = folder / SHARD_LIST
    if index.exists():
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    return [WEIGHTS_FILE]


def _add_weights(name: str, files: list[str], data_dir: Path, fix: str) -> None:
    """Fetch these files from the revision of the config, or check that they are there."""
    folder = model_folder(name, data_dir)
    marker = download_marker(name, data_dir, with_weights=True)
    revision = None
    if not is_folder(name) and not marker.exists():
        say(f"Downloading the weights of {name}")
        revision = _download(name, folder, files, revision_of(name, data_dir))
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise InputError(f"'{name}' has no {missing[0]}, and pickled weights are not read. {fix}")
    if revision:
        write_atomically(marker, revision)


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
