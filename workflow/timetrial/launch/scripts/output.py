"""Copy a command's output to its log, less its secrets, and keep the end to explain a crash."""

import codecs
import os
import re
import select
import termios
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import IO

from timetrial.common.messages import ESCAPES
from timetrial.common.secrets import Redactor
from timetrial.launch.supervisor import shorten_log

KEPT_CHARACTERS = 2**16
LOUD_CHARACTERS = 2**22  # in one second
PIPE = "output"  # in the channel's folder
LONGEST_LINE = 2000
TERMINAL_SIZE = 50, 200
EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?((?:\w+\.)*\w*(?:Error|Exception)\b.*)", re.M)

OnLines = Callable[[list[str], float], None]  # lines that arrived together, and their Unix time


class Output:
    def __init__(
        self,
        log: IO[str],
        on_lines: OnLines | None,
        folder: Path = Path(),
        secrets: Iterable[str] = (),
    ) -> None:
        self.redactor = Redactor(secrets)
        self._log = log
        self._on_lines = on_lines
        self._folder = folder
        self.characters = 0
        self.tail = ""
        self._unfinished = ""
        self._unfinished_at = 0.0
        self._second_began = 0.0
        self._characters_then = 0

    @contextmanager
    def reading(self) -> Iterator[int]:
        """The file descriptor for the command to write to.

        If lines are timed, it is a terminal, since programs hold back what they write to a pipe.
        """
        ours, theirs = os.openpty() if self._on_lines else os.pipe()
        if self._on_lines:
            termios.tcsetwinsize(theirs, TERMINAL_SIZE)
        reader = Thread(target=self._read, args=[ours], daemon=True)
        reader.start()
        try:
            yield theirs
        finally:
            os.close(theirs)
            reader.join(5)  # a process that got away may hold it open

    def errors(self) -> list[str]:
        """The exceptions at the end of the output, or else its last line."""
        text = ESCAPES.sub("", self.tail).replace("\r", "\n")
        found = [line for line in EXCEPTION.findall(text) if "ChildFailedError" not in line]
        return [line.strip() for line in found or text.strip().splitlines()[-1:]]

    def _read(self, descriptor: int) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        for data in self._pieces(descriptor):
            now = time.time()
            text = decode(data)
            if "\r" in text:
                text = text.replace("\r\n", "\n")
            self._pass_on(text, now)
            self.characters += len(text)
            self._write(self.redactor.hide_in_piece(text))
        self._write(self.redactor.rest())
        self._pass_on("\n", time.time())

    def _write(self, text: str) -> None:
        self.tail = (self.tail + text)[-KEPT_CHARACTERS:]
        with suppress(OSError, UnicodeError):  # a full disk must not block the command
            print(text, end="", file=self._log, flush=True)
        shorten_log(self._log)

    def _pieces(self, first: int) -> Iterator[bytes]:
        """All that the command writes. A terminal is slow, so a loud command also gets a pipe."""
        sources = [first]
        with ExitStack() as stack:
            stack.callback(os.close, first)
            while ready := select.select(sources, [], [], None if first in sources else 0)[0]:
                try:
                    data = os.read(ready[0], KEPT_CHARACTERS)
                except OSError:  # on Linux, this is how a terminal ends
                    data = b""
                if not data:
                    sources.remove(ready[0])
                    continue
                yield data
                if self._on_lines and sources == [first] and self._is_loud():
                    sources.append(stack.enter_context(self._pipe()))

    def _is_loud(self) -> bool:
        """Whether so much arrives in a second that a pipe's buffer would delay no line."""
        now = time.monotonic()
        if now - self._second_began > 1:
            self._second_began = now
            self._characters_then = self.characters
        return self.characters - self._characters_then > LOUD_CHARACTERS

    @contextmanager
    def _pipe(self) -> Iterator[int]:
        """The hook of each Python process sees this file, and sends its output there."""
        partial = self._folder / f".{PIPE}"
        os.mkfifo(partial)
        with partial.open("r+b", buffering=0) as pipe:
            partial.rename(self._folder / PIPE)
            yield pipe.fileno()

    def _pass_on(self, text: str, now: float) -> None:
        """A progress bar ends a line only when it draws the next, so that line keeps its time."""
        if not self._on_lines:
            return
        first, *others = text.replace("\r", "\n").replace("\b", "\n").split("\n")
        if first:
            self._unfinished = (self._unfinished + first)[:LONGEST_LINE]
            self._unfinished_at = now
        if not others:
            return
        ended = [ESCAPES.sub("", self._unfinished)]
        self._unfinished = others.pop()[:LONGEST_LINE]
        if "\x1b" in text or max(map(len, others), default=0) > LONGEST_LINE:
            others = [ESCAPES.sub("", line[:LONGEST_LINE]) for line in others]
        if self._unfinished_at < now:
            self._on_lines(ended, self._unfinished_at)
            ended = []
        self._on_lines(ended + others, now)
        self._unfinished_at = now
