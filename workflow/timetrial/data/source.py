"""A dataset as one kind of task needs it: where its files are, and where its store goes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from timetrial.data.download import download_folder
from timetrial.data.folder import Folder, scan
from timetrial.data.layouts import layouts, recognised
from timetrial.data.store import Manifest, read_manifest
from timetrial.study.catalog import named_datasets, task_annotations
from timetrial.study.errors import InputError, about
from timetrial.study.files import PACKAGE, digest, source_digest
from timetrial.study.settings import Dataset, Study, Workload


@dataclass(frozen=True)
class Source:
    name: str
    annotation: str
    dataset: Dataset
    data_dir: Path

    @classmethod
    def of(cls, workload: Workload, dataset: Dataset, data_dir: Path) -> "Source":
        return cls(workload.dataset, workload.annotation, dataset, data_dir.absolute())

    @property
    def key(self) -> str:
        return f"{self.name}-{self.annotation}"

    @property
    def root(self) -> Path:
        return self.dataset.path or download_folder(self.name, self.data_dir)

    @property
    def needs_download(self) -> bool:
        return self.dataset.path is None and not self.root.exists()

    @cached_property
    def folder(self) -> Folder:
        with about(f"datasets.{self.name}.path: "):
            return scan(self.root)

    @cached_property
    def store(self) -> Path:
        """Named after the files and the reading code, so a change to either is prepared again."""
        identity = digest([str(self.root.absolute()), self.dataset.reading_options()])
        version = digest([self.folder.signature, source_digest((PACKAGE / "data").rglob("*.py"))])
        return self.data_dir / "prepared" / f"{self.key}-{identity}" / version

    def manifest(self) -> Manifest | None:
        """None unless the store holds the files as they are now."""
        return read_manifest(self.store) if self.root.is_dir() else None

    def require_fit(self, workload_name: str) -> None:
        """Refuse a task that the dataset has no labels for, from file names alone."""
        if self.dataset.path is None:
            if self.name not in named_datasets():
                raise InputError(f"datasets.{self.name}: add 'path', the folder with the data.")
            offered = {named_datasets()[self.name].annotation}
        else:
            offered = {layouts()[name].ANNOTATION for name in self._layouts}
        if self.annotation not in offered:
            tasks = [f"'{task}'" for task, kind in task_annotations().items() if kind in offered]
            raise InputError(
                f"workloads.{workload_name}.task: it needs {self.annotation}, but dataset "
                f"'{self.name}' has {' and '.join(sorted(offered))}. Did you mean "
                f"{' or '.join(tasks)}? If the layout was misread, set datasets.{self.name}.format."
            )

    def prepare(self) -> Manifest:
        from timetrial.data.prepare import prepare

        fitting = [name for name in self._layouts if self.annotation == layouts()[name].ANNOTATION]
        with about(f"datasets.{self.name}: "):
            if len(fitting) != 1:
                raise InputError(
                    f"the folder can be read as {' or '.join(self._layouts)}. "
                    f"Set 'format' to the one with the {self.annotation} that you want."
                )
            if self.dataset.ignore_label is not None and "masks" not in self._layouts:
                raise InputError("'ignore_label' is for masks, and there are none. Remove it.")
            return prepare(self.folder, fitting[0], self.dataset.ignore_label, self.store)

    @cached_property
    def _layouts(self) -> list[str]:
        folder = self.folder
        with about(f"datasets.{self.name}.{'format' if self.dataset.format else 'path'}: "):
            return recognised(folder, self.dataset.format)


def sources_of(study: Study) -> dict[str, Source]:
    """By workload. Workloads that share a dataset share one Source, so it is scanned once."""
    shared: dict[Source, Source] = {}
    sources = {}
    for name, workload in study.workloads.items():
        source = Source.of(workload, study.dataset(workload.dataset), study.data_dir)
        sources[name] = shared.setdefault(source, source)
    return sources
