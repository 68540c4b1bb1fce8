"""Covariates: a table's own columns, such as age or site, joined to the features of its images."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from texturekit._core.columns import Column, listed
from texturekit._core.errors import InputError
from texturekit.dataset.targets import plain_text
from texturekit.io.tables.table import MISSING, NumberReader, plain_name

log = logging.getLogger("texturekit")

Notes = Mapping[str, Sequence[str]]

_MOST_CATEGORIES = 50  # more than this name samples, and do not describe them
_PRIOR = 6.0  # a chosen covariate starts with the kernel weight of about 36 features; held-out rows then adjust it


class Covariate(NamedTuple):
    """A column of numbers; or one of text, which becomes a column of 0 and 1 for each of its `categories`."""

    name: str
    categories: tuple[str, ...] = ()

    @property
    def columns(self) -> list[Column]:
        names = [f"{self.name}={category}" for category in self.categories] or [self.name]
        return [Column(name, part=self.name, meaning="a covariate", prior=_PRIOR, set="covariates") for name in names]


def find_covariates(names: Sequence[str], notes: Notes) -> tuple[Covariate, ...]:
    """Decide whether each named column holds numbers or categories."""
    covariates = []
    for name in dict.fromkeys(_note_name(name, notes) for name in names):
        cells = [cell for cell in notes[name] if cell.strip().lower() not in MISSING]
        if not cells:
            raise InputError(f"the covariate {name!r} is empty")
        numbers, word = NumberReader(",").read(name, range(len(cells)), cells)
        is_mostly_numbers = np.isfinite(numbers).mean() > 0.5
        if word and is_mostly_numbers:
            raise InputError(
                f"the covariate {name!r} has {word.text!r} among its numbers; correct it, or leave it empty"
            )
        categories = sorted(set(map(_category, cells))) if word else []
        if len(categories) > _MOST_CATEGORIES:
            raise InputError(
                f"the covariate {name!r} has {len(categories):,} different words, and the limit is {_MOST_CATEGORIES}"
            )
        covariates.append(Covariate(name, tuple(categories)))
    return tuple(covariates)


def covariate_values(covariates: Sequence[Covariate], notes: Notes) -> np.ndarray:
    """Return the covariates' columns for each row. A missing cell, or a category that training never saw, is NaN."""
    blocks = []
    for name, categories in covariates:
        cells = notes[_note_name(name, notes)]
        if not categories:
            reader = NumberReader(",")
            numbers, word = reader.read(name, range(len(cells)), cells)
            if word or reader.fault:
                cause = f"holds {word.text!r}, which is not a number" if word else "has no one clear decimal mark"
                raise InputError(f"the covariate {name!r} {cause}")
            blocks.append(np.where(np.isfinite(numbers), numbers, np.nan)[:, None])
            continue
        words = list(map(_category, cells))
        if unseen := sorted(set(words) - {*categories, *MISSING}):
            log.warning("the covariate %r counts as missing where it is %s, which is new", name, listed(unseen))
        block = (np.array(words)[:, None] == np.array(categories)).astype(float)
        block[~block.any(axis=1)] = np.nan
        blocks.append(block)
    return np.hstack(blocks)


def _category(cell: str) -> str:
    return plain_text(cell).casefold()


def _note_name(name: str, notes: Notes) -> str:
    found = name if name in notes else next((own for own in notes if plain_name(own) == plain_name(name)), None)
    if found is None:
        others = f"the other columns are {listed(list(notes), 8)}" if notes else "give a manifest with that column"
        raise InputError(f"the covariate {name!r} is no column of the data besides its path and target; {others}")
    return found
