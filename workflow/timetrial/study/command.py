"""A workload that is the user's own command. docs/guides/your-script.md describes it."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from timetrial.common.errors import InputError, suggest
from timetrial.common.files import digest
from timetrial.common.secrets import HIDDEN, HOLDER, without_secrets
from timetrial.study.fields import Count, Settings, one_of
from timetrial.study.job import Job

COMMAND = "command"  # the task of such a workload, in the tables
PLACEHOLDERS = ("device", "processes", "threads", "scratch")
FROM_ENVIRONMENT = r"\{env:(\w+)\}"  # filled in as the command starts, so the value is never stored
HELD_SECRET = rf"\{{env:({HOLDER}\w+)\}}"
LONGEST_COMMAND = 10_000
WORK_TREE = "."  # as a revision: the files as they are, with what is not committed
QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
SHELL_SYNTAX = r"(?<!\S)(?:&&?|\|\|?|\d?[<>]\S*)(?!\S)|;(?!\S)|\$[\w{(]\S*|`"


def without_folders(line: str) -> str:
    return re.sub(r"""(?<![^\s='"])/(?:[^\s/'"]+/)+""", ".../", line)


def joined(words: Sequence[str]) -> str:
    """A line of these words, in which placeholders and `~` are not quoted."""
    return " ".join(w if re.fullmatch(r"[\w{}~=/.,:+@-]+", w) else shlex.quote(w) for w in words)


def held_words(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The words with an `{env:NAME}` for each secret, and the values of those variables.

    A name depends on its value, so a setting that is taken for a secret still tells commands apart.
    """
    held = []
    secrets = {}
    for before, word in zip(["", *words], words, strict=False):
        first, *others = _between_secrets(before, word)
        found = re.fullmatch("(.+)".join(map(re.escape, [first, *others])), word, re.S)
        values = found.groups() if found else [word]
        text, others = (first, others) if found else ("", [""])
        for value, after in zip(values, others, strict=True):
            name = f"{HOLDER}{digest(value)[:6]}"
            secrets[name] = value
            text += f"{{env:{name}}}{after}"
        held.append(text)
    return held, secrets


def _between_secrets(before: str, word: str) -> list[str]:
    """The parts of a word that are no secret. The word before it may be its option's name."""
    name = before if re.fullmatch(r"[\w.-]+", before) else ""
    hidden = without_secrets(f"{name} {joined([word])}")
    if hidden.count(HIDDEN) == word.count(HIDDEN):
        return [word]
    with suppress(ValueError):  # the secret has taken a quotation mark with it
        return shlex.split(hidden)[-1].split(HIDDEN)
    return ["", ""]


class Command(Settings):
    command: Annotated[str, Field(max_length=LONGEST_COMMAND)]
    """The program and its arguments, with {device}, {processes}, {threads}, {scratch}, {env:X}."""
    folder: Path = Path()
    """The folder in which the command runs. By default, that of the study file."""
    samples_per_step: Count | None = None
    """Samples for each process and optimiser update. By default, they are counted."""
    warmup_steps: Count = 10
    """Steps before the training clock starts, which is at the end of the last of them."""
    steps: Count | None = None
    """Timed steps, after which the command is stopped. Without it, it runs to its end."""
    thin_to: Count | None = None
    """Batches to spread over a longer epoch. Timing then goes on to the end of that epoch."""
    progress: str | None = None
    """For a program with no torch optimiser: a pattern for the step number in its output."""
    scaling: Annotated[str, one_of("scaling", "strong", "weak")] = "weak"
    """With `strong`, `samples_per_step` is for all processes together."""
    revision: Annotated[str, Field(min_length=1, max_length=250)] | None = None
    """A git revision of the folder to run, with your untracked files. `.` is the work tree."""
    setup: Annotated[str, Field(min_length=1, max_length=LONGEST_COMMAND)] | None = None
    """A line for the shell that builds a revision. It runs once in the revision's copy, untimed."""
    writes: Annotated[str, one_of("writes", "private", "real")] = "private"
    """With `real`, the command may change your files. By default, what it writes is discarded."""
    job: Job | None = None
    """The real job, for the hours to ask for in an allocation request."""

    # A built-in workload's keys, for the code that serves both kinds.
    task: ClassVar[str] = COMMAND
    dataset: ClassVar[str] = ""
    open: ClassVar[dict[str, dict[str, Any]]] = {}
    quality_target: ClassVar[None] = None
    tokenizing: ClassVar[None] = None

    @field_validator("command", mode="before")
    @classmethod
    def _as_one_line(cls, command: Any) -> Any:
        if isinstance(command, list):
            return shlex.join(map(str, command))
        if not isinstance(command, str):
            return command
        return re.sub(r"\s\\\s+", " ", command.replace("\N{NO-BREAK SPACE}", " ")).strip()

    @field_validator("command")
    @classmethod
    def _needs_no_shell(cls, command: str) -> str:
        try:
            words = shlex.split(command)
        except ValueError:
            raise InputError("a quotation mark is not closed, or it ends in a backslash.") from None
        if not words or not words[0] or "\0" in command:
            raise InputError("write a program and its arguments, such as `python train.py`.")
        if re.match(r"\w+=", words[0]):
            raise InputError(f"set {words[0].partition('=')[0]} under a recipe's 'env' instead.")
        unquoted = re.sub(QUOTED, "_", command)
        if found := re.search(SHELL_SYNTAX, unquoted):
            raise InputError(
                f"it runs without a shell, so {found[0]} would reach the program as text. Put it "
                "in quotes if you want that, or else write the command as sh -c '...'. For a "
                "variable's value, write {env:NAME}."
            )
        if found := re.search(r"(?<![^\s=])[“”‘’]|(?<!\S)[–—](?=\w)", unquoted):  # noqa: RUF001
            raise InputError(f"{found[0]} is a word processor's. Type a plain quote, or hyphens.")
        for name in set(re.findall(r"(?<!\$)\{(\w+)\}", command)) - set(PLACEHOLDERS):
            if (hint := suggest(name, PLACEHOLDERS, "none", cutoff=0.8)) != "none":
                raise InputError(f"{{{name}}} is not filled in. {hint}")
        return command

    @field_validator("progress")
    @classmethod
    def _one_number(cls, progress: str | None) -> str | None:
        example = r"such as 'step (\d+)', with one pair of brackets around the step's number"
        try:
            if progress is not None and re.compile(progress).groups != 1:
                raise InputError(f"write a regular expression {example}.")
        except re.error as error:
            raise InputError(f"{error}. Write a regular expression {example}.") from None
        return progress

    @field_validator("revision")
    @classmethod
    def _one_revision(cls, revision: str | None) -> str | None:
        if revision and (revision.startswith(("-", "^")) or re.search(r"\.\.|[\0\n]", revision)):
            raise InputError(f"{revision!r} is not one revision. Write a branch, tag or commit.")
        return revision

    @field_validator("setup")
    @classmethod
    def _holds_no_secret(cls, setup: str | None) -> str | None:
        if setup and without_secrets(setup) != setup and "$" not in setup:
            raise InputError("it seems to hold a secret. Write $NAME there, and set that variable.")
        return setup

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if self.setup and not self.revision:
            raise InputError("'setup' builds a revision. Name one, or build before you time.")
        if self.thin_to and not self.steps:
            raise InputError("'thin_to' needs 'steps'. Add that, or leave it out.")
        if self.thin_to and self.progress:
            raise InputError("'thin_to' needs a torch DataLoader. Leave it out, or 'progress'.")
        if self.thin_to and not self.is_protected:
            raise InputError(
                "with `writes: real`, a thinned epoch would save over your checkpoints. Leave out "
                "'thin_to'."
            )
        return self

    @property
    def words(self) -> list[str]:
        return shlex.split(self.command)

    @property
    def variables(self) -> list[str]:
        """The names in its `{env:NAME}` placeholders."""
        return re.findall(FROM_ENVIRONMENT, self.command)

    @property
    def is_protected(self) -> bool:
        """Whether it is kept from changing the user's files."""
        return self.writes != "real"

    @property
    def needs_checkout(self) -> bool:
        return self.revision not in (None, WORK_TREE)

    def on(self, target: str) -> Self:
        return self

    def without_paths(self) -> Self:
        """A copy with no secrets and no absolute folders, for records and reports."""
        command = without_folders(re.sub(HELD_SECRET, HIDDEN, without_secrets(self.command)))
        setup = self.setup and without_folders(without_secrets(self.setup))
        return self.model_copy(update={"command": command, "setup": setup, "folder": Path()})

    def global_batch(self, ranks: int) -> int | None:
        return self.samples_per_step * self.batches(ranks) if self.samples_per_step else None

    def batches(self, ranks: int) -> int:
        """How many times `samples_per_step` all processes train on in one step."""
        return ranks if self.scaling == "weak" else 1
