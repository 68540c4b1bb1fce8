"""From a user's options, and any fixed split in their data, to the splits that are scored."""

import logging
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.dataset.samples import Samples
from texturekit.learn.splits import Protocol, cross_validation, fixed_split

log = logging.getLogger("texturekit")


@dataclass(frozen=True)
class Splitting:
    """It is checked when it is made, which is before any image is measured."""

    splits: int | None = None
    train: float | None = None
    folds: int | None = None
    leave_one_out: bool = False
    cv: Any = None
    has_test: bool = False
    cuts_tiles: bool = False  # whether `cv` counts images, because the user has not seen their tiles

    def __post_init__(self) -> None:
        if self._names_protocol + (self.cv is not None) + self.has_test > 1:
            raise InputError("choose one protocol: splits with train, folds, leave-one-out, cv, or test")
        self._protocol()

    @property
    def _names_protocol(self) -> bool:
        return bool(self.leave_one_out) or (self.splits, self.train, self.folds) != (None, None, None)

    def _protocol(self) -> Protocol:
        folds = int(self.cv) if isinstance(self.cv, Integral) else self.folds
        return Protocol.of(self.splits, self.train, folds, self.leave_one_out)

    def apply(self, samples: Samples, seed: int) -> tuple[Samples, Protocol]:
        """The rows that take part, whose `kept_together` says what had to be mended, and their protocol."""
        if self.cv is not None and not isinstance(self.cv, Integral):
            if samples.dataset.left_out and (not hasattr(self.cv, "split") or hasattr(self.cv, "test_fold")):
                raise InputError("cv counts the rows as they were given, and some were left out; drop those first")
            data = samples.training(seed)[0]
            seen = data.item_rows if self.cuts_tiles else np.flatnonzero(data.scored)
            return _noted(samples, *cross_validation(data, self.cv, seen))
        if samples.in_test.any():
            if self.cv is None and not self._names_protocol:
                return _noted(samples, *fixed_split(samples.training(seed)[0], samples.in_test))
            log.warning("splitting the training side alone; with no protocol named, the test side is scored")
            samples = samples.take(~samples.in_test)
        return samples, replace(self._protocol(), grouped=bool(samples.group))


def _noted(samples: Samples, protocol: Protocol, note: str) -> tuple[Samples, Protocol]:
    return replace(samples, kept_together=f"{samples.kept_together} {note}".strip()), protocol
