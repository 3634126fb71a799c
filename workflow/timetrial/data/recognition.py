"""Find out which of the layouts a dataset's folder is in."""

import importlib
import pkgutil
from functools import cache
from types import ModuleType

from timetrial.common.errors import InputError, require_choice
from timetrial.common.files import PACKAGE
from timetrial.data.fetch.archives import SUFFIXES
from timetrial.data.layouts._shared.folder import Folder

# Any tree of images passes for class folders, so that reading is the last resort.
LAST_RESORT = "class-folders"
# Converters often leave a second form of the same labels behind. These are then the ones read.
FIRST_CHOICES = ("cifar100", "cityscapes", "coco", "food101", "masks", "voc")


@cache
def layouts() -> dict[str, ModuleType]:
    return {
        module.name.replace("_", "-"): importlib.import_module(
            f"timetrial.data.layouts.{module.name}"
        )
        for module in pkgutil.iter_modules([str(PACKAGE / "data" / "layouts")])
        if not module.ispkg
    }


def recognised(folder: Folder) -> list[str]:
    """The layouts that the folder can be read as: several, if it has both boxes and masks."""
    if chosen := folder.options.format:
        return [require_choice(chosen, layouts(), "format")]
    found = _found(folder)
    if not found and not folder.images:
        packed = [file for file in folder.files if file.name.lower().endswith(SUFFIXES)]
        fix = f"Unpack {packed[0]} there." if packed else "Name the folder that does."
        raise InputError(f"the folder holds no images and no .txt files. {fix}")
    if not found:
        allowed = " that 'label_files' allows, and" if folder.options.label_files else ""
        raise InputError(
            f"the folder has images but no labels{allowed} that timetrial knows: class folders, a "
            "CSV, COCO JSON, VOC XML, YOLO text, labelme or masks. "
            "docs/reference/data-and-models.md shows each."
        )
    return _preferred(found)


def passed_over(folder: Folder) -> list[str]:
    found = [] if folder.options.format else _found(folder)
    if LAST_RESORT in found and layouts()["csv"].may_have_labels(folder):
        return ["csv"]
    return [name for name in found if name not in (LAST_RESORT, *_preferred(found))]


def _found(folder: Folder) -> list[str]:
    return [name for name, layout in layouts().items() if layout.recognise(folder)]


def _preferred(found: list[str]) -> list[str]:
    served = {layouts()[name].ANNOTATION for name in found if name in FIRST_CHOICES}
    kept = [
        name for name in found if name in FIRST_CHOICES or layouts()[name].ANNOTATION not in served
    ]
    is_outranked = any(name in FIRST_CHOICES for name in kept)
    return [name for name in kept if name != LAST_RESORT or not is_outranked]
