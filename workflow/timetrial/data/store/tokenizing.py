"""Write the prepared store for text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from timetrial.common.errors import InputError
from timetrial.common.files import digest, require_space, sha256_of
from timetrial.common.progress import counting
from timetrial.common.text_files import text_stream
from timetrial.data.examples.encoding import UnusableError, text_in
from timetrial.data.examples.reading import Found
from timetrial.data.layouts._shared.folder import TABLE_SUFFIXES, Folder
from timetrial.data.layouts._shared.listing import Problem
from timetrial.data.layouts._shared.splits import named_splits
from timetrial.data.layouts.text import read as list_texts
from timetrial.data.store.manifest import Manifest
from timetrial.data.store.tokens import TOKEN, VOCABULARY
from timetrial.data.store.vocabulary import Vocabulary, learned, of_transformers, pretrained
from timetrial.records.parts import DatasetFacts, SplitCounts
from timetrial.study.modalities import AutoTokenizing, Tokenizing
from timetrial.study.user_files import is_local, without_path

HELD_OUT_SHARE = 0.1
LONGEST_PIECE = 8192  # characters: a corpus may be one line
PIECES_AT_ONCE = 4096

Text = Callable[[], Iterator[str]]  # it is read twice: for the tokenizer, and for the tokens


def write_text_files(folder: Folder, how: Tokenizing, data_dir: Path, store: Path) -> Manifest:
    listing = list_texts(folder)
    *named, notes = named_splits(listing)
    train, val = ([folder.root / item.image for item in items] for items in named)
    require_space(store, 2 * sum(path.stat().st_size for path in train + val), "preparing it")
    texts: dict[str, Text] = {"train": partial(_pieces, train), "val": partial(_pieces, val)}
    if not val:
        texts = _hold_out(texts["train"])
        notes.append(f"There is no validation split, so the last {HELD_OUT_SHARE:.0%} is held out.")
    if tables := folder.with_suffix(*TABLE_SUFFIXES):
        notes.append(f"Only the text files are read. To read {tables[0]}, set `format: table`.")
    return _write_all(texts, "text", notes, listing.skipped, how, data_dir, store)


def write_text_column(found: Found, how: Tokenizing, data_dir: Path, store: Path) -> Manifest:
    """Join the rows' texts, as if they were the lines of a file."""
    lines: dict[str, list[str]] = {name: [] for name in found.splits}
    skipped = []
    for name, examples in found.splits.items():
        for example in examples:
            try:
                lines[name].append(text_in(example.input, "text") + "\n")
            except UnusableError as error:
                if example.input:  # WikiText's empty rows are only its empty lines
                    skipped.append(Problem(f"{example.file}:{example.row}", name, str(error)))
    texts: dict[str, Text] = {name: each.__iter__ for name, each in lines.items()}
    train, val = map(len, lines.values())
    found.notes.append(f"There are {train:,} training and {val:,} validation documents.")
    return _write_all(texts, found.layout, found.notes, skipped, how, data_dir, store)


def _write_all(
    texts: dict[str, Text],
    layout: str,
    notes: list[str],
    skipped: list[Problem],
    how: Tokenizing,
    data_dir: Path,
    store: Path,
) -> Manifest:
    if isinstance(how, AutoTokenizing):
        vocabulary = of_transformers(str(how.tokenizer), how.masked, data_dir)
        origin = f"the tokenizer of {without_path(str(how.tokenizer))}"
    elif isinstance(how.tokenizer, str):
        vocabulary = pretrained(how.tokenizer, how.masked, data_dir)
        name = Path(how.tokenizer).name if is_local(how.tokenizer) else how.tokenizer
        origin = f"the tokenizer of {name}"
    else:
        vocabulary = learned(texts["train"](), how.tokenizer, how.masked)
        origin = "byte-pair encoding learned from the training text"
    notes.append(f"A sample is {how.length} tokens, by {origin}.")
    paths = {name: store / f"{name}.tokens" for name in texts}
    written = {name: _write(texts[name](), vocabulary, how, paths[name]) for name in texts}
    _, counts = written["train"]
    np.savez(store / VOCABULARY, counts=counts, mask_token=vocabulary.mask_token, length=how.length)
    splits = {name: SplitCounts(samples=rows) for name, (rows, _) in written.items()}
    splits["train"].skipped = len(skipped)
    return Manifest(
        facts=DatasetFacts(
            layout=layout, annotation="text", classes=vocabulary.size, splits=splits, notes=notes
        ),
        classes=[],
        data_hash=digest([how.length, *map(sha256_of, paths.values())]),
        skipped=skipped,
    )


def _pieces(paths: Sequence[Path]) -> Iterator[str]:
    """Yield the files' lines with uniform line endings, cutting very long ones into pieces."""
    for path in paths:
        try:
            with text_stream(path.open("rb"), "strict") as file:
                while piece := file.readline(LONGEST_PIECE):
                    yield piece if len(piece) == LONGEST_PIECE else piece.rstrip("\n") + "\n"
        except UnicodeError:
            raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None


def _hold_out(text: Text) -> dict[str, Text]:
    boundary = round(sum(map(len, text())) * (1 - HELD_OUT_SHARE))

    def part(*, held: bool) -> Iterator[str]:
        position = 0
        for piece in text():
            cut = max(0, boundary - position)
            position += len(piece)
            yield piece[cut:] if held else piece[:cut]

    return {"train": partial(part, held=False), "val": partial(part, held=True)}


def _write(
    pieces: Iterable[str], vocabulary: Vocabulary, how: Tokenizing, path: Path
) -> tuple[int, np.ndarray]:
    """Write rows of tokens, dropping a partial last one. Return the row and token counts."""
    width = how.length - len(vocabulary.frame)
    pieces = counting(filter(None, pieces), f"lines of {path.stem} text")
    rows = 0
    counts = np.zeros(vocabulary.size, np.int64)
    rest = np.zeros(0, TOKEN)
    with path.open("wb") as file:
        while some := list(islice(pieces, PIECES_AT_ONCE)):
            encoded = vocabulary.tokenizer.encode_batch_fast(some, add_special_tokens=False)
            ids = np.fromiter(chain(rest, *(each.ids for each in encoded)), TOKEN)
            whole, rest = np.split(ids, [len(ids) - len(ids) % width])
            counts += np.bincount(whole, minlength=vocabulary.size)
            block = whole.reshape(-1, width)
            if vocabulary.frame:
                block = np.insert(block, [0, width], vocabulary.frame, axis=1)
            file.write(block.tobytes())
            rows += len(block)
    if not rows:
        raise InputError(
            f"the {path.stem} text has {len(rest)} tokens, and one sample needs {width}. "
            "Add text, or lower 'sequence_length'."
        )
    return rows, counts
