"""The base of all settings, and the kinds of value that their keys take."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    model_validator,
)

from timetrial.common.errors import InputError, require_choice, suggest

# Words from other training scripts that are too far from ours for a spelling match.
SYNONYMS = {
    "learning_rate": "lr",
    "gpus": "processes",
    "cores": "threads",
    "encoder": "backbone",
    "price": "price_per_hour",
    "block_size": "sequence_length",
    "max_length": "sequence_length",
    "batch_size": "samples_per_step",
    "cmd": "command",
    "script": "command",
    "cwd": "folder",
    "interpreter": "python",
    "environment": "env",
}

LONGEST_NAME = 80

Model = TypeVar("Model", bound=BaseModel)


def _safe_name(name: str) -> str:
    if len(name) > LONGEST_NAME or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._+-]*", name):
        raise InputError(
            f"'{name}' cannot be a name, because names become folders. Start with a letter or "
            f"digit, and use at most {LONGEST_NAME} of A-Z, a-z, 0-9, '.', '_', '+' and '-'."
        )
    return name


def not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise InputError("must be a number, not true or false.")
    return value


def one_of(what: str, *choices: str) -> GetPydanticSchema:
    """Accept only these choices. A near miss gets a suggestion, and the schema lists them."""
    check = AfterValidator(lambda value: require_choice(value, choices, what))
    return GetPydanticSchema(
        check.__get_pydantic_core_schema__, lambda *_: {"type": "string", "enum": list(choices)}
    )


def as_list(value: object) -> object:
    if isinstance(value, str | int | float):
        return [part.strip() for part in str(value).split(",") if part.strip()]
    return value


def _red_green_blue(colour: object) -> object:
    if isinstance(colour, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", colour):
        return tuple(bytes.fromhex(colour[1:]))
    if not isinstance(colour, list | tuple) or len(colour) != 3:
        raise InputError('write a colour as [128, 64, 0], or in quotes as "#804000".')
    return colour


Level = Annotated[int, Field(ge=0, le=255)]
Colour = Annotated[tuple[Level, Level, Level], BeforeValidator(_red_green_blue)]
Name = Annotated[str, AfterValidator(_safe_name)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)]
Count = Annotated[int, Field(ge=1), BeforeValidator(not_boolean)]
Number = Annotated[float, BeforeValidator(not_boolean)]
Minutes = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(gt=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        defer_build=True,  # most processes validate only a few kinds of settings
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                meant = SYNONYMS[key] if SYNONYMS.get(key) in cls.model_fields else key
                raise InputError(f"unknown key '{key}'. {suggest(meant, cls.model_fields)}")
        return data


def validated(model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(_explained(error.errors()[0])) from None


def _explained(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("["))
    match problem["type"]:
        case "value_error":
            reason = str(problem["ctx"]["error"])
        case "missing":
            reason = "this key is required. Add it."
        case "too_short":
            reason = "it is empty. Add at least one."
        case "model_type" | "dict_type":
            reason = f"expected `key: value` settings, not {problem['input']!r}."
        case _:
            reason = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r}."
    return f"{key}: {reason}" if key else reason
