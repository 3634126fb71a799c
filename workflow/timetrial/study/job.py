"""The real job that a workload stands for. It is in no fingerprint, and measures nothing."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from timetrial.common.errors import InputError
from timetrial.study.fields import Count, Number, Settings

LENGTHS = ("samples", "steps", "epochs")


def _without_separators(number: Any) -> Any:
    """Read 115,305,030 as people copy it from a paper."""
    is_grouped = isinstance(number, str) and re.fullmatch(r"\d{1,3}([, ]\d{3})+", number)
    return re.sub("[, ]", "", number) if is_grouped else number


LargeCount = Annotated[Count, Field(le=10**18), BeforeValidator(_without_separators)]


class Job(Settings):
    samples: LargeCount | None = None
    """The samples that one run of the job trains on, over all its epochs."""
    steps: LargeCount | None = None
    """The optimiser steps of one run, at the global batch that was measured."""
    epochs: Annotated[Number, Field(gt=0, le=10**9)] | None = None
    """The passes over the training data in one run."""
    runs: LargeCount = 1
    """How many such runs you need."""

    @model_validator(mode="before")
    @classmethod
    def _not_cut_at_its_commas(cls, data: Any) -> Any:
        if isinstance(data, dict) and any(re.fullmatch(r"\d{3}", str(key)) for key in data):
            raise InputError("between braces, a comma ends a number. Write it without commas.")
        return data

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if sum(getattr(self, key) is not None for key in LENGTHS) != 1:
            raise InputError("give its length as one of 'samples', 'steps' and 'epochs'.")
        return self

    @property
    def length(self) -> tuple[float, str]:
        """The length of one run, and its unit."""
        unit = next(key for key in LENGTHS if getattr(self, key))
        return getattr(self, unit), unit
