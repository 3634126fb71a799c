"""Locate, download and prepare a dataset, for the kind of annotation that a task needs."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from timetrial.common.errors import InputError, about
from timetrial.common.files import digest, sha256_of
from timetrial.common.locks import exclusively
from timetrial.common.progress import showing_progress
from timetrial.data.examples.columns import PLAIN_TEXT, USUAL
from timetrial.data.examples.reading import example_files, read_examples, split_of
from timetrial.data.fetch import download
from timetrial.data.fetch.archives import archives_at, unpack_together
from timetrial.data.fetch.models import CONFIG_MARKER, SMALL_FILES, TOKENIZER_FILES
from timetrial.data.layouts import text
from timetrial.data.layouts._shared.folder import File, Folder, scan
from timetrial.data.recognition import layouts, preferred, recognised
from timetrial.data.store.checksums import is_intact
from timetrial.data.store.decoded import DECODED
from timetrial.data.store.manifest import MANIFEST, STORE_FORMAT, Manifest, read_manifest
from timetrial.data.store.tokenizing import write_text_column, write_text_files
from timetrial.study.datasets import named_datasets
from timetrial.study.modalities import Tokenizing
from timetrial.study.settings import Dataset, Study
from timetrial.study.tasks import TASKS
from timetrial.study.user_files import is_folder, is_local
from timetrial.study.workload import Workload

TABLE = "table"  # the `format` of examples in rows, whatever their kind of file
READ_BY = {
    "ignore_label": ("masks",),
    "mask_colours": ("masks",),
    "image_column": ("CSV files", "csv", "csv-boxes"),
    "label_column": ("CSV files", "csv", "csv-boxes"),
    "columns": ("tables of text or speech", TABLE),
}
FEW_IMAGES = 10  # such as a logo; with more, a table is taken for the labels of images
MUCH_LARGER = 10  # times
PROSE = rb'(?: [^\s,"]+){5}|[\x80-\xff]{60}'  # five words, or a script that has no spaces
ANY_TABLE = "a CSV, TSV, JSON, JSONL or Parquet file"
EXPECTED = {
    "speech": "a metadata.csv or metadata.jsonl with the columns file_name and transcription",
    "pairs": f"{ANY_TABLE}, or two aligned files such as a.de and a.en",
}


@dataclass(frozen=True)
class Source:
    name: str
    annotation: str
    dataset: Dataset
    data_dir: Path
    tokenizing: Tokenizing | None = None

    @classmethod
    def of(cls, workload: Workload, dataset: Dataset, data_dir: Path) -> "Source":
        place = data_dir.absolute()
        return cls(workload.dataset, workload.annotation, dataset, place, workload.tokenizing)

    @property
    def key(self) -> str:
        tokens = f"-{digest(astuple(self.tokenizing))}" if self.tokenizing else ""
        return f"{self.name}-{self.annotation}{tokens}"

    @property
    def root(self) -> Path:
        """The folder that is read: the user's own, or one that `obtain` makes."""
        if self._archives:
            stamps = [(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in self._archives]
            return self.data_dir / "unpacked" / f"{self.name}-{digest(stamps)}"
        return self.dataset.path or download.download_folder(self.name, self.data_dir)

    @property
    def needs_download(self) -> bool:
        return self.root != self.dataset.path and not self.root.exists()

    @property
    def is_generated(self) -> bool:
        """Whether it is one of the small datasets that are made here, and need no download."""
        named = None if self.dataset.path else named_datasets().get(self.name)
        return bool(named and named.generator)

    def obtain(self, say: Callable[[str], None]) -> None:
        with about(f"datasets.{self.name}: "):
            if self._archives:
                with showing_progress(f"Unpacking {self.name}"):
                    download.create_once(self.root, partial(unpack_together, self._archives))
            elif self.dataset.path is None:
                download.download_dataset(self.name, self.data_dir, say)

    @cached_property
    def folder(self) -> Folder:
        """Without our own stores and models, if the user's data lies in `data_dir` too."""
        models = (marker.parent for marker in self.data_dir.glob(f"models/*/*/{CONFIG_MARKER}"))
        ours = [each.resolve() for each in (self.data_dir / "prepared", *models)]
        with about(f"datasets.{self.name}.path: "):
            return replace(scan(self.root, ours), options=self.dataset)

    @property
    def folder_name(self) -> str:
        """The name of the folder above the store. It is computed without reading the data."""
        return f"{self.key}-{digest([str(self.dataset.path), self.dataset.reading_options()])}"

    @cached_property
    def store(self) -> Path:
        """The store's path. It hashes the files and STORE_FORMAT, so changes get a new store."""
        if self.root == self.dataset.path:
            files = self.folder.signature
        else:  # our own copy never changes, and listing it on a network disk can take minutes
            files = self.root.name + str(named_datasets().get(self.name))
        tokenizer = str(self.tokenizing.tokenizer) if self.tokenizing else ""
        if is_local(tokenizer):
            beside = (Path(tokenizer).with_name(name) for name in TOKENIZER_FILES)
            files += "".join(sha256_of(path) for path in beside if path.is_file())
        elif is_folder(tokenizer):
            for pattern in SMALL_FILES:
                files += "".join(map(sha256_of, sorted(Path(tokenizer).glob(pattern))))
        version = digest([files, STORE_FORMAT])
        return self.data_dir / "prepared" / self.folder_name / version

    def manifest(self) -> Manifest | None:
        """The store's manifest, or None if the current files have not been prepared."""
        is_gone = self.root == self.dataset.path and not self.root.exists()
        return None if is_gone else read_manifest(self.store)

    def has_changed_files(self) -> bool:
        """Whether the user's files have changed since this dataset was last prepared."""
        with suppress(InputError):
            if self.dataset.path and self.dataset.path.exists() and not self.manifest():
                return any(self.store.parent.glob(f"*/{MANIFEST}"))
        return False

    def require_fit(self, workload_name: str) -> None:
        """Refuse a task that the dataset has no labels for, from file names alone."""
        if self.dataset.path is None:
            if self.name not in named_datasets():
                raise InputError(f"datasets.{self.name}: add 'path', the folder with the data.")
            with about(f"datasets.{self.name}: "):
                download.require_downloadable(self.name)
            offered = set(named_datasets()[self.name].annotations)
        elif self.needs_download:
            return  # still packed; `prepare` checks it
        elif self._has_tables:
            return
        else:
            offered = {layouts()[name].annotation for name in self._layouts}
        if self.annotation not in offered:
            tasks = [f"'{name}'" for name, task in TASKS.items() if task.annotation in offered]
            fix = f"Did you mean {' or '.join(tasks)}?" if tasks else "Choose another dataset."
            if self.dataset.path:
                fix += f" If the layout was misread, set datasets.{self.name}.format."
            raise InputError(
                f"workloads.{workload_name}.task: it needs {self.annotation}, but dataset "
                f"'{self.name}' has {' and '.join(sorted(offered))}. {fix}"
            )

    def prepare(self) -> Manifest:
        if manifest := self.manifest():
            return manifest
        with showing_progress(f"Preparing {self.name}"):
            return self._prepared_anew()

    def _prepared_anew(self) -> Manifest:
        from timetrial.data.store.prepare import prepare, write_images

        if self.tokenizing and self._has_tables:
            with about(f"datasets.{self.name}: "):
                self._require_useful_keys([TABLE])
                write = partial(
                    _write_tables, self.folder, self.annotation, self.tokenizing, self.data_dir
                )
                return prepare(self.store, write)
        fitting = [name for name in self._layouts if self.annotation == layouts()[name].annotation]
        with about(f"datasets.{self.name}: "):
            if len(fitting) != 1:
                raise InputError(
                    f"the folder can be read as {' or '.join(fitting or self._layouts)}. "
                    f"Set 'format' to the one with the {self.annotation} that you want."
                )
            self._require_useful_keys(self._layouts)
            ignored = self.dataset.ignore_label
            if ignored is None and self.name in named_datasets():
                ignored = named_datasets()[self.name].ignore_label
            write = partial(write_images, self.folder, fitting[0], self._found, ignored)
            if self.tokenizing:
                write = partial(write_text_files, self.folder, self.tokenizing, self.data_dir)
            return prepare(self.store, write)

    def verified(self, say: Callable[[str], None]) -> Manifest:
        """Prepare the store if needed, first deleting any part whose checksums do not match."""
        if self.manifest():
            with exclusively(self.store.parent / ".lock"):
                for folder in (self.store, *self.store.glob(f"{DECODED}/[!.]*")):
                    if any(folder.glob("*")) and not is_intact(folder):
                        say(f"The prepared data of {self.name} is damaged, and is made again.")
                        shutil.rmtree(folder)
        if self.needs_download and not self.manifest():
            self.obtain(say)
        return self.prepare()

    @cached_property
    def _has_tables(self) -> bool:
        folder = self.folder
        with about(f"datasets.{self.name}."):
            return _are_tables(folder, self.annotation, is_one_file=self.root.is_file())

    def _require_useful_keys(self, found: list[str]) -> None:
        for key, readers in READ_BY.items():
            if key in self.dataset.reading_options() and not set(readers) & set(found):
                raise InputError(f"'{key}' is for {readers[0]}, and there are none. Remove it.")

    @cached_property
    def _archives(self) -> list[Path]:
        return archives_at(self.dataset.path) if self.dataset.path else []

    @property
    def _layouts(self) -> list[str]:
        return preferred(self._found)

    @cached_property
    def _found(self) -> list[str]:
        folder = self.folder
        with about(f"datasets.{self.name}.{'format' if self.dataset.format else 'path'}: "):
            return recognised(folder)


def distinct(sources: Iterable[Source]) -> list[Source]:
    return list({source.key: source for source in sources}.values())


def sources_of(study: Study) -> dict[str, Source]:
    """Each built-in workload's Source. Equal sources are shared, so each is scanned once."""
    shared: dict[str, Source] = {}
    sources = {}
    for name, workload in study.built_in.items():
        source = Source.of(workload, study.dataset(workload.dataset), study.data_dir)
        sources[name] = shared.setdefault(source.key, source)
    return sources


def _are_tables(folder: Folder, annotation: str, *, is_one_file: bool) -> bool:
    """Whether the dataset is rows of examples. An error starts with the key that is at fault."""
    chosen = folder.options.format
    is_text = annotation == "text"
    if annotation not in USUAL or (is_text and chosen not in (None, TABLE)):
        return False
    if chosen not in (None, TABLE):
        raise InputError("format: tables go by their suffix. Remove it.")
    files = example_files(folder, annotation)
    is_asked_for = bool(chosen or folder.options.columns)
    if is_text and not is_asked_for and text.recognise(folder):
        # Tables win only if their names give the splits, and those of the text files do not.
        texts = text.read(folder).items
        if any(item.split for item in texts):
            return False
        if any(map(split_of, files)):
            return True
        _require_no_larger_table(folder, [item.image for item in texts], list(files))
        return False
    if not files and not (is_text or folder.images):
        expected = EXPECTED.get(annotation, ANY_TABLE)
        raise InputError(f"path: no examples were found. This task needs {expected}.")
    if annotation == "speech" and is_one_file and not folder.with_suffix(".parquet"):
        raise InputError("path: name the folder that holds both this file and the audio.")
    return bool(files) and (is_asked_for or len(folder.images) <= FEW_IMAGES)


def _require_no_larger_table(folder: Folder, texts: list[File], tables: list[File]) -> None:
    """Refuse to take some stray notes for the corpus. A vocabulary or a table of counts is none."""
    tables = [f for f in tables if f.suffix == ".parquet" or folder.starts_with(f, PROSE, 2**16)]
    paths = {file: folder.root / file for file in texts + tables}
    sizes = {file: path.stat().st_size if path.exists() else 0 for file, path in paths.items()}
    largest = max(tables, key=lambda file: sizes[file], default=None)
    if largest and sizes[largest] > MUCH_LARGER * sum(sizes[file] for file in texts):
        raise InputError(
            f"format: {largest} is much larger than the text files, such as {texts[0]}. Say which "
            "to read, with `format: table` or `format: text`."
        )


def _write_tables(
    folder: Folder, annotation: str, how: Tokenizing, data_dir: Path, store: Path
) -> Manifest:
    from timetrial.data.examples.chats import has_messages
    from timetrial.data.store.encoding import write_examples

    found = read_examples(folder, PLAIN_TEXT if how.masked else annotation)
    is_chat = "output" in found.roles or has_messages(found.splits["train"])
    if annotation != "text" or (is_chat and not how.masked):
        return write_examples(folder, found, annotation, how, data_dir, store)
    if texts := text.read(folder).items:
        found.notes.append(f"To read {texts[0].image} instead, set `format: text`.")
    return write_text_column(found, how, data_dir, store)
