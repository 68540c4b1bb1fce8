"""What `extract` knows of its rows, carried in the table's `attrs` so that `evaluate` can keep copies together."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from texturekit.dataset.samples import Samples

_KEY = "texturekit"
_KEY_COLUMNS = 16  # enough to tell any two images apart


class Provenance(dict[str, Any]):
    """pandas copies `attrs` at every step, and saves it as JSON. This is never copied, and is saved as empty."""

    def __init__(self, samples: Samples, index: Any) -> None:
        self.samples = samples
        self.index = index

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def rows_of(self, frame: Any, values: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """For each row of a table made from ours, the row that it came from, or -1.

        A row goes by its values, since tables get shuffled and renumbered. One that was rescaled goes by its index.
        """
        by_index = self.index.get_indexer(frame.index) if self.index.is_unique else np.full(len(frame), -1)
        own = {name: position for position, name in enumerate(self.samples.names)}
        shared = [position for position, name in enumerate(names) if name in own]
        shared = shared[:: len(shared) // _KEY_COLUMNS + 1]
        # Tables are often narrowed to float32.
        with np.errstate(over="ignore"):
            theirs = values[:, shared].astype(np.float32, order="C")
            ours = self.samples.values[:, [own[names[position]] for position in shared]].astype(np.float32, order="C")
        in_place = (by_index >= 0) & (ours[by_index].view(np.uint32) == theirs.view(np.uint32)).all(axis=1)
        if in_place.all():
            return by_index
        by_values = {row.tobytes(): position for position, row in enumerate(ours)}
        found = np.array([by_values.get(row.tobytes(), -1) for row in theirs])
        return np.where(in_place | (found < 0), by_index, found)


def attach(frame: Any, samples: Samples) -> None:
    """The table must not keep a caller's arrays alive, so only sources that are files stay."""
    frame.attrs[_KEY] = Provenance(samples if samples.paths else replace(samples, sources=()), frame.index)


def recall(frame: Any, values: np.ndarray, names: tuple[str, ...]) -> Samples | None:
    """The origins of a table's rows, if they all came from one call of `extract`."""
    provenance = frame.attrs.get(_KEY)
    if not isinstance(provenance, Provenance):
        return None
    rows = provenance.rows_of(frame, values, names)
    bare = replace(provenance.samples, values=provenance.samples.values[:, :0])
    return bare.take(rows) if (rows >= 0).all() else None
