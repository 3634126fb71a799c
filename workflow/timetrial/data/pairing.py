"""Which image an annotation is for."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from timetrial.data.folder import IMAGE_SUFFIXES, File, split_of
from timetrial.study.errors import InputError


class Images:
    def __init__(self, files: list[File]) -> None:
        self.files = files

    def named(self, stated: str, file: File, split: str | None) -> File | None:
        """The image that an annotation file names, perhaps by a path from another machine."""
        return nearest(file, split, self.candidates(stated))

    def candidates(self, stated: str) -> list[File]:
        path = path_in(stated)
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            found = self.with_stem(path.name)
        else:
            name = folded(path.name)
            found = self._by_name.get(f"{folded(path.parent.name)}/{name}") or self._by_name.get(
                name, []
            )
            found = [image for image in found if image.name == path.name] or found
        above = path.parent.parts
        return [each for each in found if each.parent.parts[-len(above) :] == above] or found

    def with_stem(self, stem: str) -> list[File]:
        found = self._by_stem.get(folded(stem), [])
        return [image for image in found if image.stem == stem] or found

    def beside(self, file: File) -> File | None:
        """The image of a file that has its name, unless that lies in another split."""
        split = split_of(file)
        image = nearest(file, split, self.with_stem(file.stem))
        return None if image and split and split_of(image) not in (None, split) else image

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        """Also with the folder, since a thousand class folders may each have a 1.jpg."""
        by_name = _grouped((image.name, image) for image in self.files)
        repeated = (image for images in by_name.values() if len(images) > 1 for image in images)
        return by_name | _grouped((f"{each.parent.name}/{each.name}", each) for each in repeated)

    @cached_property
    def _by_stem(self) -> dict[str, list[File]]:
        return _grouped((image.stem, image) for image in self.files)


def path_in(stated: str) -> File:
    return File(stated.strip().replace("\\", "/"))


def folded(name: str) -> str:
    """Windows ignores letter case, and macOS writes accents in its own way."""
    return unicodedata.normalize("NFC", name).casefold()


def nearest(file: File, split: str | None, candidates: list[File]) -> File | None:
    """Of images with the right name, the one that goes with this annotation file."""

    def closeness(image: File) -> tuple[bool, bool, int]:
        shared = set(image.parent.parts) & set(file.parent.parts)
        return image.parent == file.parent, split_of(image) == split, len(shared)

    if len(candidates) < 2:
        return next(iter(candidates), None)
    first, second, *_ = sorted(candidates, key=closeness, reverse=True)
    if closeness(first) == closeness(second):
        raise InputError(
            f"{file} could belong to {first} or to {second}. Remove or rename one of them."
        )
    return first


def _grouped(named: Iterable[tuple[str, File]]) -> dict[str, list[File]]:
    groups = defaultdict(list)
    for name, image in named:
        groups[folded(name)].append(image)
    return dict(groups)
