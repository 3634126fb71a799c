"""Which decoded pixels a run reads, if any. This file never imports torch."""

from pathlib import Path

from timetrial.data.decoded import Decoded
from timetrial.data.store import read_manifest
from timetrial.study.errors import InputError
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Workload
from timetrial.tasks.parts.shape import input_size


def decoded_for(workload: Workload, recipe: Recipe, store: Path | None) -> Decoded | None:
    """None where the recipe reads files, or the pixels would pass its budget."""
    is_wanted = recipe.wants_decoded and not workload.reads_text
    if not is_wanted or not store or not (manifest := read_manifest(store)):
        return None
    shown = input_size(workload, manifest.typical_size)
    decoded = Decoded.of(store, manifest, shown, workload.crop)
    if decoded.nbytes <= recipe.decoded_gb * 1e9:
        return decoded
    if recipe.input or recipe.data_in:  # the user asked for decoded data by name
        raise InputError(
            f"decoded_gb: '{workload.dataset}' takes {decoded.nbytes / 1e9:,.3g} GB decoded, and "
            f"the recipe allows {recipe.decoded_gb:g}. Raise it, or remove 'input' and 'data_in'."
        )
    return None
