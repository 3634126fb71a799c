"""Bring datasets and pretrained weights into the data folder, ahead of any timed run."""

from collections.abc import Callable, Sequence
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import atomic_folder
from timetrial.common.locks import exclusively
from timetrial.data.fetch.archives import unpack
from timetrial.study.datasets import named_datasets
from timetrial.study.user_files import WEIGHTS_FILE, is_local
from timetrial.study.workload import Workload

TOKENIZER_FILES = ("tokenizer.json", "vocab.txt")


def download_folder(name: str, data_dir: Path) -> Path:
    return data_dir / "downloads" / name


def download_dataset(name: str, data_dir: Path, say: Callable[[str], None]) -> None:
    from timetrial.data.fetch.embedded import GENERATORS
    from timetrial.data.fetch.transfer import fetch

    def fetch_and_unpack(partial: Path) -> None:
        for archive in [fetch(mirrors, data_dir / "archives", say) for mirrors in entry.archives]:
            say(f"Unpacking {archive.name}")
            unpack(archive, partial)

    require_downloadable(name)
    entry = named_datasets()[name]
    fill = GENERATORS[entry.generator] if entry.generator else fetch_and_unpack
    create_once(download_folder(name, data_dir), fill)


def require_downloadable(name: str) -> None:
    if how := named_datasets()[name].bring:
        raise InputError(f"it needs a login. {how} Then set 'path' to the folder that holds it.")


def create_once(folder: Path, fill: Callable[[Path], None]) -> None:
    """Create the folder atomically unless it exists. A lock stops two studies both doing so."""
    with exclusively(folder.with_name(f".{folder.name}.lock")):
        if not folder.exists():
            with atomic_folder(folder) as partial:
                fill(partial)


def weights_path(weights: str, data_dir: Path) -> Path:
    return Path(weights) if is_local(weights) else data_dir / "weights" / weights / WEIGHTS_FILE


def download_weights(workload: Workload, data_dir: Path) -> None:
    """Fetch the workload's weights from Hugging Face, or check that its local ones exist."""
    if not (weights := workload.weights):
        return
    if is_local(weights) and not Path(weights).is_file():
        raise InputError(
            f"there is no file {weights}. Check the path; it starts from the study file."
        )
    if workload.tokenizing and not workload.has_model_file:
        _from_hub(weights, ["config.json"], data_dir)
    if not is_local(weights):  # last, because this file marks the download as complete
        _from_hub(weights, [WEIGHTS_FILE], data_dir)


def download_tokenizer(hub_name: str, data_dir: Path) -> Path:
    return _from_hub(hub_name, TOKENIZER_FILES, data_dir)


def _from_hub(hub_name: str, choices: Sequence[str], data_dir: Path) -> Path:
    """Return the first of these files that the repository has, downloading it if needed."""
    paths = [weights_path(hub_name, data_dir).with_name(name) for name in choices]
    if present := next(filter(Path.exists, paths), None):
        return present
    if is_local(hub_name):
        raise InputError(f"{' or '.join(choices)} must be beside {hub_name}. Put it there.")
    from huggingface_hub import hf_hub_download

    for path in paths:
        try:
            hf_hub_download(hub_name, path.name, local_dir=path.parent)
            return path
        except Exception as error:  # the hub's client raises its HTTP library's errors as well
            reason = type(error).__name__
    raise InputError(
        f"{choices[0]} of '{hub_name}' could not be downloaded from Hugging Face ({reason}). "
        f"Check the name and the network, or put the file at {paths[0]}."
    )
