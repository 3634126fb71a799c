"""Find the columns for a task by what they hold, where their names do not say."""

from typing import NamedTuple

from timetrial.data.examples.contents import Column

ABOUT_AS_LONG = 0.75  # in words, as two spellings of one transcript are

Roles = dict[str, str]  # the name of the input's, the output's and the context's column


class Guess(NamedTuple):
    roles: Roles  # a role is missing if no column suits it
    is_clear: bool  # whether no other choice would make sense


def guess(columns: list[Column], kind: str, known: Roles) -> Guess:
    """Complete the `known` roles. `kind` is an annotation, or `plain-text` for a masked model."""
    free = [column for column in columns if column.name not in known.values()]
    texts = _texts(free, 1)
    match kind:
        case "labelled-text":
            return _labelled(free, texts, known)
        case "speech":
            return _speech(free, texts, known)
        case "questions":
            return _questions(columns, known)
        case "text" if chats := [column for column in free if column.is_chats]:
            return Guess({"input": chats[0].name}, len(chats) == 1)
        case "text" if (known or len(texts) > 1) and "output" in _pair(free, known).roles:
            return Guess(_pair(free, known).roles, is_clear=False)  # perhaps instructions
        case "text" if known:  # a prompt, whose answers may be in a form that is not read
            documents = _filled({}, ["input"], _longest_first(_texts(columns, 1)))
            return Guess(documents.roles, is_clear=len(_with_content(columns)) == 1)
        case "text" | "plain-text":
            return _filled(known, ["input"], _longest_first(texts))
    return _pair(free, known)


def _texts(columns: list[Column], needed: int) -> list[Column]:
    """Beside enough columns of sentences, one of single words is taken for names or codes."""
    texts = [column for column in columns if column.is_text]
    sentences = [column for column in texts if column.words >= 2]
    return sentences if len(sentences) >= needed else texts


def _with_content(columns: list[Column]) -> list[Column]:
    return [each for each in columns if not each.is_about_the_row and not each.is_identifiers]


def _pair(free: list[Column], known: Roles) -> Guess:
    """Named columns may stand in any order, but a file with no header starts with its inputs."""
    is_bare = _has_no_header(free)
    if is_bare and not known and len(free) > 1:
        first, second, *rest = free
        if (first.is_text and second.is_text) or not (first.is_numbers or _texts(rest, 1)):
            return Guess({"input": first.name, "output": second.name}, is_clear=True)
    missing = len({"input", "output"} - known.keys())
    texts = _texts(free, missing)
    others = [each for each in free if each not in texts and not each.is_about_the_row]
    short = [each for each in others if each.is_words or each.is_classes]
    pair = _filled(known, ["input", "output"], texts + short)
    if known:
        is_clear = _with_content(free) == texts
    else:  # anything but a code in the first column may be the input
        is_clear = is_bare and bool(free) and free[0].is_codes
    return Guess(pair.roles, is_clear and len(texts) == missing)


def _filled(known: Roles, roles: list[str], candidates: list[Column]) -> Guess:
    missing = [role for role in roles if role not in known]
    found = {role: column.name for role, column in zip(missing, candidates, strict=False)}
    return Guess(known | found, not missing or len(candidates) == len(missing))


def _labelled(free: list[Column], texts: list[Column], known: Roles) -> Guess:
    classes = [each for each in free if each.is_classes and not each.is_about_the_row]
    if "input" in known or any(each not in classes for each in texts):
        texts = [each for each in texts if each not in classes]
    classes = [each for each in classes if each not in texts]
    classes.sort(key=lambda each: ("label" not in each.name.lower(), len(set(each.texts))))
    if len(texts) == 2 and "input" not in known:  # perhaps a pair, as in GLUE
        text = Guess(_filled(known, ["input", "context"], texts).roles, is_clear=False)
    else:
        text = _filled(known, ["input"], _longest_first(texts))
    label = _filled(text.roles, ["output"], classes)
    return Guess(label.roles, text.is_clear and label.is_clear)


def _speech(free: list[Column], texts: list[Column], known: Roles) -> Guess:
    clips = [each for each in free if each.is_audio]
    clips.sort(key=lambda each: each.is_numbers)  # row numbers may equal the files' names by chance
    roles = _filled(known, ["input"], clips[:1]).roles
    others = [each for each in free if each.name != roles.get("input")]
    if _has_no_header(free) and len(others) == 1:
        return _filled(roles, ["output"], others)
    if not texts:
        return _commands(others, roles)
    most = max(each.words for each in texts)
    texts = [each for each in texts if each.words >= ABOUT_AS_LONG * most]
    if _has_no_header(free):
        texts = texts[-1:]  # LJSpeech's normalised text follows the raw one
    return _filled(roles, ["output"], texts)


def _commands(columns: list[Column], known: Roles) -> Guess:
    """A few spoken commands recur, but so do speakers. Two of three signs must tell them apart."""
    recurring = [each for each in _with_content(columns) if each.is_words or each.is_classes]

    def signs(column: Column) -> int:
        rivals = [each for each in recurring if each is not column]
        is_last = _has_no_header(columns) and column is columns[-1]
        has_most_values = all(len(set(column.texts)) > len(set(each.texts)) for each in rivals)
        return is_last + has_most_values + all(map(_are_names, rivals))

    words = [each for each in recurring if each.is_words]
    if "output" in known or all(map(_are_names, words)):
        return _filled(known, ["output"], [])
    best = max(words, key=signs)
    return Guess(known | {"output": best.name}, is_clear=signs(best) >= 2)


def _are_names(column: Column) -> bool:
    return all(map(str.istitle, column.texts))


def _questions(columns: list[Column], known: Roles) -> Guess:
    by_name = {column.name: column for column in columns}
    free = [each for each in columns if each.name not in known.values()]
    texts = _longest_first([each for each in free if each.is_text])
    roles = _filled(known, ["context"], texts).roles
    if "context" not in roles:
        return Guess(roles, is_clear=False)
    free = [each for each in free if each.name != roles["context"] and not each.is_about_the_row]
    quoted = [each for each in free if each.lies_in(by_name[roles["context"]])]
    answer = _filled(roles, ["output"], sorted(quoted, key=lambda each: each.is_numbers))
    question = _filled(answer.roles, ["input"], [e for e in texts if e in free and e not in quoted])
    return Guess(question.roles, answer.is_clear and question.is_clear)


def _longest_first(columns: list[Column]) -> list[Column]:
    return sorted(columns, key=lambda column: -column.words)


def _has_no_header(columns: list[Column]) -> bool:
    return all(column.name.isdigit() for column in columns)
