"""Write the prepared store for examples."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median_high, mode
from typing import Any

import numpy as np

from timetrial.common.errors import InputError
from timetrial.common.machine import usable_cores
from timetrial.common.messages import counted
from timetrial.common.parallel import in_order
from timetrial.common.progress import counting
from timetrial.data.examples import chats, questions, texts
from timetrial.data.examples.encoding import Encoder, Sample, TooLongError, UnusableError
from timetrial.data.examples.reading import Example, Found
from timetrial.data.layouts._shared.folder import Folder
from timetrial.data.layouts._shared.listing import Problem
from timetrial.data.store.example_hash import example_hash
from timetrial.data.store.examples import SAMPLE_RATE, stored_type
from timetrial.data.store.fields import FieldWriter
from timetrial.data.store.manifest import Manifest
from timetrial.data.store.tokens import VOCABULARY
from timetrial.data.store.vocabulary import auto_tokenizer, is_whisper, set_whisper_prompt
from timetrial.records.parts import DatasetFacts, SplitCounts
from timetrial.study.modalities import AutoTokenizing, Tokenizing
from timetrial.study.user_files import without_path

UNKNOWN_WORTH_SAYING = 0.01  # as a share of all tokens
NEEDS = {  # what the tokenizer must have for each kind of example, and its name in an error
    "speech": (
        "word_delimiter_token",
        "a vocabulary of letters, as Wav2Vec2 has, and is no Whisper's",
    ),
    "questions": ("is_fast", "a tokenizer.json"),
    "text": ("is_fast", "a tokenizer.json"),
}

Outcome = list[Sample] | UnusableError  # an example's samples, or why it has none


@dataclass
class Written:
    """What was counted while one split was written."""

    rows: int
    counts: np.ndarray  # of each token; in chats, of those in the answers
    fields: dict[str, FieldWriter] = field(default_factory=dict)
    references: list[Any] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)
    fixes: dict[str, str] = field(default_factory=dict)  # for each reason to skip a row
    too_long: list[int] = field(default_factory=list)  # the tokens of rows skipped for their length
    notes: Counter[str] = field(default_factory=Counter)
    truncated: int = 0

    @property
    def lengths(self) -> dict[str, list[int]]:
        return {name: each.lengths for name, each in self.fields.items()}


def write_examples(
    folder: Folder, found: Found, annotation: str, how: Tokenizing, data_dir: Path, store: Path
) -> Manifest:
    tokenizer = _tokenizer(annotation, how, data_dir)
    positions = tokenizer.model_max_length
    tokenizer.model_max_length = 10**9  # or it warns of each long text before we shorten it
    classes = texts.classes_of(found) if annotation == "labelled-text" else []
    encode = _encoder(annotation, tokenizer, how, folder, classes)
    # A forecast scores only the first samples, and files are often sorted by length or class.
    val = found.splits["val"]
    found.splits["val"] = [val[i] for i in np.random.RandomState(0).permutation(len(val))]
    threads = usable_cores() if annotation == "speech" else 1  # a tokenizer is not thread-safe
    written = {
        name: _write(store, name, examples, _each(encode, examples, threads), len(tokenizer))
        for name, examples in found.splits.items()
    }
    _require_enough_rows(written, positions)
    train = written["train"]
    references = written["val"].references
    stored = json.dumps(
        questions.stored_references(references) if annotation == "questions" else references
    )
    (store / "val.references").write_text(stored)
    pad_token = next(
        i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if i is not None
    )
    is_multilingual = annotation == "pairs" and hasattr(tokenizer, "src_lang")
    language = tokenizer(text_target="")["input_ids"][0] if is_multilingual else -1
    if is_whisper(tokenizer):
        language = tokenizer.prefix_tokens[-1]
    about = {
        "pad_token": pad_token,
        "length": how.length,
        "language": -1 if language == tokenizer.eos_token_id else language,
    }
    np.savez(store / VOCABULARY, allow_pickle=False, counts=train.counts, **about)
    if annotation in ("pairs", "speech"):  # evaluation turns their predictions into text
        tokenizer.chat_template = None
        tokenizer.save_pretrained(store)
    splits = {
        name: SplitCounts(len(next(iter(each.lengths.values()))), skipped=len(each.skipped))
        for name, each in written.items()
    }
    notes = found.notes + _notes(written, tokenizer, how, annotation)
    checksums = [f.checksum.hexdigest() for each in written.values() for f in each.fields.values()]
    lengths = [each.lengths for each in written.values()]
    vocabulary = len(tokenizer)
    if annotation == "speech":  # its tokenizer may have further tokens that the model lacks
        highest = (np.flatnonzero(each.counts).max() for each in written.values())
        vocabulary = max(pad_token, *highest) + 1
    return Manifest(
        facts=DatasetFacts(found.layout, annotation, len(classes) or len(tokenizer), splits, notes),
        classes=classes,
        vocabulary=vocabulary,
        pad_token=pad_token,
        data_hash=example_hash(how.length, lengths, references, stored, checksums),
        skipped=[problem for each in written.values() for problem in each.skipped],
    )


def _tokenizer(annotation: str, how: Tokenizing, data_dir: Path) -> Any:
    if not isinstance(how, AutoTokenizing):
        raise InputError(
            "instructions and chats need a Hugging Face model, such as openai-community/gpt2, or "
            "your own model with a 'tokenizer'."
        )
    tokenizer = auto_tokenizer(str(how.tokenizer), data_dir)
    tokenizer.truncation_side = "right"
    tokenizer.split_special_tokens = annotation != "text"  # a "[SEP]" in a text stays text
    if (
        annotation == "pairs"
        and hasattr(tokenizer, "src_lang")
        and not tokenizer.init_kwargs.get("tgt_lang")
    ):
        raise InputError(
            f"'{how.tokenizer}' must be told its languages. Load its tokenizer with `src_lang` and "
            "`tgt_lang`, call `save_pretrained`, and name that folder in 'tokenizer'."
        )
    language = getattr(how, "language", "")
    if annotation == "speech" and is_whisper(tokenizer):
        set_whisper_prompt(tokenizer, language)
    elif language:
        raise InputError(f"language: '{how.tokenizer}' is no Whisper, and takes none. Remove it.")
    elif annotation in NEEDS and not getattr(tokenizer, NEEDS[annotation][0], None):
        raise InputError(
            f"'{how.tokenizer}' lacks {NEEDS[annotation][1]}. Name one that has it in 'tokenizer'."
        )
    return tokenizer


def _encoder(
    annotation: str, tokenizer: Any, how: Tokenizing, folder: Folder, classes: list[str]
) -> Encoder:
    match annotation:
        case "labelled-text":
            numbers = {name: number for number, name in enumerate(classes)}
            return partial(texts.labelled, tokenizer, how.length, numbers)
        case "pairs":
            return partial(texts.pair, tokenizer, how.length, getattr(how, "prefix", ""))
        case "questions":
            return questions.QuestionEncoder(tokenizer, how.length)
        case "speech":
            from timetrial.data.examples import speech

            return speech.encoder(tokenizer, how.length, folder)
    return chats.ChatEncoder(tokenizer, how.length)


def _each(encode: Encoder, examples: Sequence[Example], threads: int) -> Iterator[Outcome]:
    def attempt(example: Example) -> Outcome:
        try:
            return encode(example)
        except UnusableError as error:
            return error

    if threads == 1:
        yield from map(attempt, examples)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(pool, attempt, examples, 2 * threads)


def _write(
    store: Path, name: str, examples: Sequence[Example], results: Iterator[Outcome], vocabulary: int
) -> Written:
    written = Written(len(examples), np.zeros(vocabulary, np.int64))
    results = counting(results, f"{name} rows", len(examples))
    with ExitStack() as stack:
        for example, samples in zip(examples, results, strict=True):
            if isinstance(samples, UnusableError):
                written.skipped.append(Problem(f"{example.file}:{example.row}", name, str(samples)))
                written.fixes[str(samples)] = samples.fix
                if isinstance(samples, TooLongError):
                    written.too_long.append(samples.tokens)
                continue
            written.truncated += samples[0].is_truncated
            written.notes.update(samples[0].notes)
            for sample in samples:
                if name == "val":
                    written.references.append(sample.reference)
                for key, values in sample.fields.items():
                    if key not in written.fields:
                        file = stack.enter_context((store / f"{name}.{key}").open("wb"))
                        written.fields[key] = FieldWriter(file, stored_type(key))
                    array = written.fields[key].add(values)
                    if key in ("truth", "targets", "letters") or (
                        key == "tokens" and "truth" not in sample.fields
                    ):
                        np.add.at(written.counts, array[array >= 0], 1)
    np.savez_compressed(store / f"{name}.npz", allow_pickle=False, **written.lengths)
    parts = {key: each.parts for key, each in written.fields.items() if each.parts}
    np.savez_compressed(store / f"{name}.parts.npz", allow_pickle=False, **parts)
    return written


def _require_enough_rows(written: dict[str, Written], positions: int) -> None:
    """Refuse a split that loses half of its rows, with the fix for the most common cause."""
    for name, split in written.items():
        faults = [each for each in split.skipped if each.reason != questions.NO_ANSWER]
        if 2 * len(faults) < split.rows and split.fields:
            continue
        causes = faults or split.skipped
        fix = mode(split.fixes[each.reason] for each in causes)
        first = next(each for each in causes if split.fixes[each.reason] == fix)
        if fix == TooLongError.FIX:
            fix = _longer_length(written, positions)
        raise InputError(
            f"{len(split.skipped):,} of {split.rows:,} {name} rows cannot be used. One is "
            f"{first.file}: {first.reason}. {fix}"
        )


def _longer_length(written: dict[str, Written], positions: int) -> str:
    """Advise a length that keeps most of the skipped rows of every split."""
    needed = max(median_high(each.too_long) for each in written.values() if each.too_long)
    advice = f"{TooLongError.FIX} to {needed} or more"
    if needed > positions:
        return f"{advice}, and choose a model that takes so many. This one takes {positions}."
    return f"{advice}."


def _notes(
    written: dict[str, Written], tokenizer: Any, how: Tokenizing, annotation: str
) -> list[str]:
    train = written["train"]
    val = written["val"]
    origin = f"the tokenizer of {without_path(str(how.tokenizer))}"
    if annotation == "speech":
        minutes = sum(train.lengths["audio"]) / SAMPLE_RATE / 60
        notes = [f"The training clips last {minutes:,.1f} minutes, and are spelled by {origin}."]
    else:
        what = (
            "A question with one window of its context" if annotation == "questions" else "A text"
        )
        notes = [f"{what} has at most {how.length} tokens, by {origin}."]
    notes += [f"{note} ({counted(n, 'row')})." for note, n in (train.notes + val.notes).items()]
    if train.truncated or val.truncated:
        notes.append(
            f"Truncated: {train.truncated:,} training and {val.truncated:,} validation rows. "
            "Raise 'sequence_length' to keep them whole."
        )
    if any(each.reason == questions.NO_ANSWER for each in val.skipped):
        notes.append("The F1 covers only the questions that have an answer.")
    unknown = tokenizer.unk_token_id
    if unknown not in (None, tokenizer.eos_token_id):  # GPT-2 has one token for both
        share = train.counts[unknown] / train.counts.sum()
        if share >= UNKNOWN_WORTH_SAYING:
            notes.append(
                f"{share:.0%} of the tokens are unknown to it. Does it know this language?"
            )
    return notes
