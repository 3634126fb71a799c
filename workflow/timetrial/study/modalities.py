"""What differs between training on images, text and speech, wherever torch is not needed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from timetrial.common.errors import InputError

STRIDE = 32  # most backbones halve the image five times
PIXELS_PER_TOKEN = 16 * 16  # as in a ViT

Size = tuple[int, int]  # height, width
Shape = tuple[int, ...]  # of one sample: an image's height and width, or its tokens or seconds


@dataclass(frozen=True)
class Keys:
    """What a modality reads of a workload."""

    model: str
    auto_model: str | None
    model_args: Mapping[str, Any]
    weights: str | None
    image_size: Size | None
    sequence_length: int
    max_seconds: int
    tokenizer: str | None
    prefix: str
    language: str | None


@dataclass(frozen=True)
class Tokenizing:
    tokenizer: str | int  # the name of pretrained weights, or the size of a vocabulary to learn
    length: int  # in tokens; for speech, the most seconds
    masked: bool


@dataclass(frozen=True)
class AutoTokenizing(Tokenizing):
    """With transformers' tokenizer of a Hugging Face repository, or of a folder."""

    is_auto: bool = True  # which gives its store another name


@dataclass(frozen=True)
class PrefixedTokenizing(AutoTokenizing):
    prefix: str = ""


@dataclass(frozen=True)
class SpokenTokenizing(AutoTokenizing):
    language: str = ""


class Modality(ABC):
    keys: ClassVar[tuple[str, ...]]  # the keys of a workload that only this modality has
    has_pixels: ClassVar[bool]  # so it can be decoded ahead, convolved, and shown on a sheet
    needs_auto_model: ClassVar[bool] = False  # there is no built-in model, and no own

    @abstractmethod
    def shape(self, workload: Keys, typical: Size | None = None) -> Shape:
        """The shape of a sample as the model sees it. `typical` is the dataset's median image."""

    @abstractmethod
    def size_setting(self, shape: Shape) -> dict[str, Any]:
        """The shape as a keyword, as records and the user's model function name it."""

    @abstractmethod
    def describe(self, shape: Shape) -> str: ...

    def pixels(self, shape: Shape) -> int:
        """A sample's cost, as the pixels of an image that would take as much work."""
        return math.prod(shape)

    def tokenizing(self, workload: Keys) -> Tokenizing | None:
        return None


@dataclass(frozen=True)
class Images(Modality):
    longest_side: int  # of the default `image_size`

    keys = ("backbone", "image_size", "flip", "crop")
    has_pixels = True

    def shape(self, workload: Keys, typical: Size | None = None) -> Shape:
        if workload.image_size:
            return workload.image_size
        typical = typical or (224, 224)
        scale = min(1, self.longest_side / max(typical))
        return tuple(max(1, round(side * scale / STRIDE)) * STRIDE for side in typical)

    def size_setting(self, shape: Shape) -> dict[str, Any]:
        return {"image_size": shape}

    def describe(self, shape: Shape) -> str:
        return "×".join(map(str, shape))


@dataclass(frozen=True)
class Text(Modality):
    vocabulary: int  # the size of the tokenizer that is learned by default
    masked: bool = False

    keys: ClassVar[tuple[str, ...]] = ("sequence_length", "pretrained", "tokenizer", "lora")
    has_pixels = False

    def shape(self, workload: Keys, typical: Size | None = None) -> Shape:
        return (workload.sequence_length,)

    def size_setting(self, shape: Shape) -> dict[str, Any]:
        return {"sequence_length": shape[0]}

    def describe(self, shape: Shape) -> str:
        return f"{shape[0]} tokens"

    def pixels(self, shape: Shape) -> int:
        return shape[0] * PIXELS_PER_TOKEN

    def tokenizing(self, workload: Keys) -> Tokenizing:
        if name := workload.tokenizer or workload.auto_model:
            return AutoTokenizing(name, workload.sequence_length, self.masked)
        size = str(workload.model_args.get("vocab_size", self.vocabulary))
        if not size.isdigit() or int(size) < 300:
            raise InputError("model_args.vocab_size: write a whole number of at least 300.")
        if workload.weights and "vocab_size" in workload.model_args:
            raise InputError("model_args.vocab_size: the weights bring their own. Remove it.")
        return Tokenizing(workload.weights or int(size), workload.sequence_length, self.masked)


@dataclass(frozen=True)
class TextExamples(Text):
    """Texts of different lengths, each with its label or answer."""

    vocabulary: int = 0
    needs_auto_model = True

    def describe(self, shape: Shape) -> str:
        return f"up to {shape[0]} tokens"


@dataclass(frozen=True)
class TextPairs(TextExamples):
    keys = (*Text.keys, "prefix")

    def tokenizing(self, workload: Keys) -> Tokenizing:
        name = workload.tokenizer or workload.model
        prefix = workload.prefix
        if prefix.endswith(":"):
            prefix += " "  # YAML drops a last space
        return PrefixedTokenizing(name, workload.sequence_length, masked=False, prefix=prefix)


@dataclass(frozen=True)
class Speech(Modality):
    keys = ("max_seconds", "language", "pretrained", "tokenizer", "lora")
    has_pixels = False
    needs_auto_model = True

    def shape(self, workload: Keys, typical: Size | None = None) -> Shape:
        return (workload.max_seconds,)

    def size_setting(self, shape: Shape) -> dict[str, Any]:
        return {}

    def describe(self, shape: Shape) -> str:
        return f"up to {shape[0]} s"

    def tokenizing(self, workload: Keys) -> Tokenizing:
        name = workload.tokenizer or workload.model
        if workload.language:
            return SpokenTokenizing(name, workload.max_seconds, False, language=workload.language)
        return AutoTokenizing(name, workload.max_seconds, False)
