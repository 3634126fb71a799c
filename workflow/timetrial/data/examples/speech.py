"""Encode clips of speech: mono sound at 16 kHz, and the letters of their transcripts."""

import io
import os
from collections.abc import Callable
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import soundfile

from timetrial.common.words import words_of
from timetrial.data.examples.encoding import Sample, UnusableError, text_in
from timetrial.data.examples.reading import Example
from timetrial.data.layouts._shared.folder import AUDIO_SUFFIXES, File, Folder, path_in
from timetrial.data.layouts._shared.pairing import grouped
from timetrial.data.store.examples import LOUDEST, SAMPLE_RATE, WHISPER_SECONDS
from timetrial.data.store.vocabulary import is_whisper

SHORTEST_SECONDS = 0.1
MOST_WHISPER_TOKENS = 448


class Limit(NamedTuple):
    seconds: int
    name: str
    fix: str


def encoder(tokenizer: Any, most_seconds: int, folder: Folder) -> Callable[[Example], list[Sample]]:
    files = folder.with_suffix(*AUDIO_SUFFIXES)
    by_stem = grouped(files, lambda file: file.stem)
    vocabulary = tokenizer.get_vocab()
    in_case = str.upper if "E" in vocabulary and "e" not in vocabulary else str.lower
    most = Limit(most_seconds, "'max_seconds'", "Raise the workload's 'max_seconds'.")
    if is_whisper(tokenizer) and most_seconds >= WHISPER_SECONDS:
        most = Limit(WHISPER_SECONDS, "Whisper's limit", "Cut the clips, or use a model for CTC.")
    one_at_a_time = Lock()

    def spelled(transcript: str, words: str) -> list[int]:
        """Whisper writes case and punctuation, though neither is scored."""
        if not is_whisper(tokenizer):
            letters = words.replace(" ", tokenizer.word_delimiter_token)
            return tokenizer.convert_tokens_to_ids(list(letters))
        with one_at_a_time:
            tokens = tokenizer(f" {transcript}")["input_ids"]
        if len(tokens) > MOST_WHISPER_TOKENS:
            raise UnusableError(f"its transcript has over {MOST_WHISPER_TOKENS} tokens")
        return tokens

    def encode(example: Example) -> list[Sample]:
        transcript = text_in(example.output, "transcript")
        text = in_case(words_of(transcript))
        if not text:
            raise UnusableError("its transcript has no words")
        cell = example.input
        if isinstance(cell, dict) and cell.get("bytes"):  # Hugging Face's Parquet holds the file
            source: Any = io.BytesIO(cell["bytes"])
        else:
            stated = text_in(cell.get("path") if isinstance(cell, dict) else cell, "audio file")
            source = folder.root / _located(path_in(stated), example.file, by_stem)
        letters = spelled(transcript, text)
        return [Sample({"audio": _sound(source, most), "letters": letters}, text)]

    return encode


def _located(stated: File, table: File, by_stem: dict[str, list[File]]) -> File:
    """The file at that path from the table, or else the only one of that name and folder name."""
    has_suffix = stated.suffix.lower() in AUDIO_SUFFIXES
    stem = stated.stem if has_suffix else stated.name
    alike = [file for file in by_stem.get(stem, []) if not has_suffix or file.name == stated.name]
    beside = File(os.path.normpath(table.parent / stated.parent))
    found = [file for file in alike if file.parent == beside] or [
        file for file in alike if stated.parent.name in ("", file.parent.name)
    ]
    if len(found) != 1:
        fix = "Each row must name one audio file in the dataset's folder."
        where = "in several folders" if found else "not found"
        raise UnusableError(f"{stated.name} is {where}", fix)
    return found[0]


def _sound(source: Any, most: Limit) -> np.ndarray:
    try:
        with soundfile.SoundFile(source) as file:
            if file.frames > most.seconds * file.samplerate:
                raise UnusableError(
                    f"it is longer than {most.name}, which is {most.seconds}", most.fix
                )
            sound = file.read(dtype="float32", always_2d=True).mean(1)
            rate = file.samplerate
    except soundfile.SoundFileError:
        raise UnusableError("its audio file cannot be read") from None
    if len(sound) < SHORTEST_SECONDS * rate or not np.isfinite(sound).all():
        raise UnusableError(f"its sound is damaged, or shorter than {SHORTEST_SECONDS} s")
    if rate != SAMPLE_RATE:
        from scipy.signal import resample_poly

        sound = resample_poly(sound, SAMPLE_RATE, rate)
    return np.round(sound * LOUDEST / max(1, np.abs(sound).max())).astype(np.int16)
