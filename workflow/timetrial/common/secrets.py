"""Recognise passwords and tokens by their names and values, so that they are never stored.

Do not change the patterns. They decide fingerprints, so records would leave their studies.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

HIDDEN = "(hidden)"
SECRET_RULES = 2  # the first edition went by names alone; records/older.py has it
HOLDER = "TIMETRIAL_SECRET_"  # how the variables begin through which jobs get a study's secrets
SHORTEST_SECRET = 8  # a shorter value may be part of any text by chance

# A name is read as words, so that `--wandbKey` and WANDB_KEY are alike.
ALWAYS_SECRET = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|API ?KEY|ACCESS KEY|\w PWD\b|ACCESSKEY"
)
SECRET_AT_THE_END = re.compile(
    r"(TOKEN|(?<!BY)(?<!COM)PASS|\b(PWD|PAT|AUTH|AUTHORIZATION|SIGNATURE|COOKIE))$"
)
MAYBE_SECRET = re.compile(
    r"(TOKEN|KEY|PASS)\b|\b(PWD|PAT|AUTH|AUTHORIZATION|SIG|SIGNATURE|COOKIE)\b"
)
OF_A_SETTING = re.compile(
    r"\b(MAX|MIN|NUM|N|PER|NO|TWO|SINGLE|MULTI|LEN|LENGTH|SIZE|COUNT|DIM|HEADS|COLUMN|COL|FIELD"
    r"|SORT|INPUT|OUTPUT|TEXT|LABEL|PAD|BOS|EOS|SEP|CLS|UNK|MASK|PLACEHOLDER|INITIALIZER)\b"
)
PLAIN_VALUE = re.compile(r"-?\d{1,6}(\.\d+)?(e-?\d+)?|[A-Za-z_-]{1,11}|[a-z]+([_./|][a-z]+)+|")
NEVER_SECRET = re.compile(r"true|false|none|null|yes|no|\d{1,3}", re.I)
RANDOM_VALUE = re.compile(r"(?=\S*\d)(?=\S*[A-Za-z])\S{20,}")
REFERENCE = re.compile(r"\$\{?\w+\}?|\{env:\w+\}")

SHELL_WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|[^\s'"])+"""
# Each has a name and a value. They look ahead, so that a value may hold a further name.
NAMED_VALUES = [
    re.compile(pattern)
    for pattern in (
        r"""(?=\\?["'](?P<name>[\w.-]+)\\?["']\s*:\s*\\?["'](?P<value>[^"']*?)\\?["'])""",  # JSON
        r"""(?=[?&](?P<name>[\w.-]+)=(?P<value>[^\s&'"]+))""",  # a URL's query
        r"""(?=(['"])(?P<name>[\w.-]+)(?:=|: ?)(?P<value>(?:(?!\1).)+)\1)""",  # a quoted word
        rf"(?<![\w.?&-])(?=(?P<name>[\w.-]+)=(?P<value>{SHELL_WORD}))",
        rf"(?<![\w.-])(?=(?P<name>--?[\w.-]+) +(?!--)(?P<value>{SHELL_WORD}))",
        r"""(?<!\S)(?=(?P<name>\w[\w.-]*) +(?P<value>(?=[\w+/]*\d)[\w+/=]{16,})(?!\S))""",  # yacs
    )
]
UNNAMED_SECRETS = re.compile(
    r"(?<=://)(?:[^\s/]+|[^\s/@:]+:(?!\d+/)[^\s@]+)(?=@)"  # a URL's user and password
    r"""|(?<=\bBearer )(?![$({])[^\s'"]+"""
    r"|\b(?:hf_|gh[pos]_|github_pat_|sk-)(?=[\w-]*[A-Z])[\w-]{30,}"
)


def is_secret(name: str, value: str | None = None) -> bool:
    """Without its value, a name counts as a secret's unless it is clearly a setting's."""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).upper()
    if ALWAYS_SECRET.search(words) or (value or "").startswith(f"${HOLDER}"):
        return True
    if name == "PWD" or not MAYBE_SECRET.search(words) or NEVER_SECRET.fullmatch(value or ""):
        return False
    if value and RANDOM_VALUE.fullmatch(value):
        return True
    if OF_A_SETTING.search(words):
        return False
    return (
        value is None or bool(SECRET_AT_THE_END.search(words)) or not PLAIN_VALUE.fullmatch(value)
    )


def without_secrets(text: str) -> str:
    """Hide the passwords in a command line. No pattern knows them all, so `{env:NAME}` exists."""
    text = UNNAMED_SECRETS.sub(_hidden, text)
    for pattern in NAMED_VALUES:
        spans = [found.span("value") for found in pattern.finditer(text) if _is_secret(found)]
        kept = ""
        place = 0
        for start, end in spans:
            if start >= place:
                kept += text[place:start] + HIDDEN
                place = end
        text = kept + text[place:]
    return text


def _hidden(found: re.Match[str]) -> str:
    ends_in_reference = re.search(rf"(^|:)({REFERENCE.pattern})$", found[0])
    return found[0] if ends_in_reference else HIDDEN


def _is_secret(found: re.Match[str]) -> bool:
    name = found["name"]
    value = found["value"].strip("'\"").removeprefix("Bearer ")
    is_file = re.search(r"(file|path|dir)$", name, re.I)
    is_signature = name == "sig" and found.string[found.start()] in "?&"
    is_safe = value == HIDDEN or REFERENCE.fullmatch(value) or is_file
    return not is_safe and (is_signature or is_secret(name, value))


def public_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables without secrets, and without folders, which may hold a user's name."""
    public = {}
    for name, value in variables.items():
        shown = re.sub(r"[^\s:,=]*/", "", without_secrets(value))
        public[name] = HIDDEN if is_secret(name, value) else shown
    return public


class Redactor:
    """Hides known values in a program's output, also as Python, JSON or a URL would write them."""

    def __init__(self, values: Iterable[str]) -> None:
        lines = {line.strip() for value in values for line in value.splitlines()} - {""}
        forms = set(lines)
        for line in lines:
            in_url = quote(line, safe="", errors="surrogateescape")
            forms |= {repr(line)[1:-1], json.dumps(line)[1:-1], in_url}
        patterns = [
            re.escape(form) if len(form) >= SHORTEST_SECRET else rf"(?<!\w){re.escape(form)}(?!\w)"
            for form in sorted(forms, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join(patterns)) if forms else None
        self._longest = max(map(len, forms), default=0)
        self._waiting = ""

    def hide(self, text: str) -> str:
        return self._pattern.sub(HIDDEN, text) if self._pattern else text

    def finds_in(self, file: Path) -> bool:
        return bool(self._pattern and self._pattern.search(os.fsdecode(file.read_bytes())))

    def hide_in_piece(self, piece: str) -> str:
        """The end of an unfinished line waits for the next piece, since a value may span both."""
        text = self.hide(self._waiting + piece)
        end = max(text.rfind("\n") + 1, len(text) - self._longest)
        self._waiting = text[end:]
        return text[:end]

    def rest(self) -> str:
        text = self._waiting
        self._waiting = ""
        return text
