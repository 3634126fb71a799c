"""Find where the script's epochs end, and decide which of its passes are thinned.

A pass is thinned only once it is known to train, or to be a long one between two steps. So the
script prepares its data as it would alone, and a short validation is left whole.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .passes import Pass
from .process import CHANNEL

SECONDS_OF_VALIDATION = 4  # in its own order, before its batches are drawn from all over it
USUAL_CAP = 200  # batches; many scripts end their validation after so many, or fewer
SECONDS_TO_MEET_A_CAP = 16
NEGLIGIBLE_SHARE = 0.03  # of an epoch
SECONDS_IF_NEGLIGIBLE = 1
MOST_VALIDATION_BATCHES = 2000
FEWEST_VALIDATION_BATCHES = 3
MOST_PASSES = 50  # in one step; a program that never takes a step must not fill the memory


class Epochs:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.thin_to: int | None = settings["thin_to"]
        self.seed: int = settings["seed"]
        self.has_ranks = False
        self.served: list[Pass] = []  # those that gave a batch in this step
        self.training: Pass | None = None  # None until a pass has served two steps
        self.latest: Pass | None = None  # the last that was the training's
        self.first_steps: list[int] = []  # of each epoch that followed a complete one
        self.skipped: dict[int, float] = {}  # by step: the seconds of validation that was left out
        self.has_several_lengths = False
        self.has_cut = False  # a validation, which the script might have ended soon by itself
        self._step = 1
        self._has_altered = False

    def next_batch(self, of: Pass, sampler: Iterator[Any], now: float) -> Any | None:
        """The indices to give in place of the sampler's next, or None to leave that to it."""
        if not self.thin_to or self._step == 1 or not of.length:
            return None
        is_training = of.steps > 1 or (self.latest and of.length == self.latest.length)
        if is_training and of.picks is None and of.thinned:
            of.thin(sampler, max(0, of.thinned - of.ordered), self.seed, now)
        elif not (is_training or of.steps):
            self._bound(of, sampler, now)
        if of.picks is None:
            return None
        self.note_altered()
        return next(of.picks)

    def _bound(self, validation: Pass, sampler: Iterator[Any], now: float) -> None:
        """Ranks go by counts, since each must take as many batches as the others."""
        assert validation.length
        if self.has_ranks:
            if validation.picks is None and validation.thinned and validation.is_shortened:
                validation.thin(sampler, validation.thinned, self.seed, now)
        elif validation.picks is None:
            seconds = now - validation.paced_from[1]
            is_half_done = 2 * validation.ordered >= validation.length
            if validation.delivered > 1 and seconds > SECONDS_OF_VALIDATION and not is_half_done:
                validation.thin(sampler, MOST_VALIDATION_BATCHES, self.seed, now)
        elif validation.ordered - validation.first_pick >= FEWEST_VALIDATION_BATCHES:
            may_be_capped = validation.delivered <= USUAL_CAP
            allowed = SECONDS_TO_MEET_A_CAP if may_be_capped else SECONDS_OF_VALIDATION
            if self._is_negligible(validation):
                allowed = SECONDS_IF_NEGLIGIBLE
            if now - validation.picks_started > allowed:
                validation.picks = iter(())

    def _is_negligible(self, validation: Pass) -> bool:
        """Whether it ends an epoch, and even all of it would add little to that."""
        if not (self.training and self.is_over):
            return False
        return 0 < validation.whole_seconds() < NEGLIGIBLE_SHARE * self.training.whole_seconds()

    def note_served(self, by: Pass) -> None:
        if by not in self.served:
            self.served.append(by)
            del self.served[:-MOST_PASSES]

    def note_altered(self) -> None:
        """Tell the launcher, which runs a script again without thinning if it then fails."""
        if not self._has_altered:
            self._has_altered = True
            (CHANNEL / "thinned").touch()

    def end_step(self) -> bool:
        """Returns whether this step was the first of a new epoch."""
        training = self.training
        if training and self.served == [training]:  # the usual step, quickly
            training.last_step = self._step
            training.steps += 1
            self.served.clear()
            self._step += 1
            return False
        has_new_pass = self.note_skipped()
        for each in self.served:
            each.first_step = each.first_step or self._step
            each.last_step = self._step
            each.steps += 1
        is_first = has_new_pass and self.is_over
        if is_first:
            self.first_steps.append(self._step)
        if is_first or (has_new_pass and self.training and self.training not in self.served):
            self.training = None
        for each in self.served:
            if each.steps > 1 and not self.training:
                self.training = self.latest = each
            elif each.steps == 2 and self.training and each.length != self.training.length:
                self.has_several_lengths = True
        self.served.clear()
        self._step += 1
        return is_first

    def note_skipped(self) -> bool:
        """Note what this step's validation left out. Returns whether any pass began in it."""
        has_new_pass = False
        for each in self.served:
            if not each.steps:
                has_new_pass = True
                if each.is_complete and (seconds := each.skipped_seconds()):
                    self.skipped[self._step] = self.skipped.get(self._step, 0) + seconds
                    self.has_cut |= each.is_exhausted
        return has_new_pass

    @property
    def is_over(self) -> bool:
        """Whether the training's pass has given its last batch."""
        return bool(self.training and self.training.is_complete)

    @property
    def may_end_soon(self) -> bool:
        """Whether the training's pass is thinned, and so can be timed to its end."""
        return bool(self.training and self.training.thinned)

    def facts(self) -> dict[str, Any]:
        latest = self.latest
        return {
            "first_steps": self.first_steps,
            "skipped": self.skipped,
            "steps": latest and latest.length_in_steps(),
            "batches": latest and latest.length,
            "is_thinned": bool(latest and latest.picks is not None),
            "has_cut": self.has_cut,
            "is_over": self.is_over,
            "has_several_lengths": self.has_several_lengths,
        }
