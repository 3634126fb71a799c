"""One file a layout. Each has ANNOTATION, `recognise(folder)` and `read(folder)`."""

import importlib
import pkgutil
from functools import cache
from types import ModuleType

from timetrial.data.folder import Folder
from timetrial.study.errors import InputError, require_choice

# Any tree of images passes for class folders, so that reading is the last resort.
LAST_RESORT = "class-folders"


@cache
def layouts() -> dict[str, ModuleType]:
    return {
        module.name.replace("_", "-"): importlib.import_module(f"{__name__}.{module.name}")
        for module in pkgutil.iter_modules(__path__)
    }


def recognised(folder: Folder, chosen: str | None) -> list[str]:
    """The layouts that the folder can be read as: several, if it has both boxes and masks."""
    if chosen:
        return [require_choice(chosen, layouts(), "format")]
    found = [name for name, layout in layouts().items() if layout.recognise(folder)]
    if not found and not folder.images:
        raise InputError("the folder holds no images and no .txt files. Name the folder that does.")
    if not found:
        raise InputError(
            "the folder has images but no labels that timetrial knows: class folders, COCO JSON, "
            "VOC XML or masks. docs/datasets.md shows each layout."
        )
    return [name for name in found if name != LAST_RESORT] or found
