"""The blocks of columns that are each trusted as one, and how far they are trusted before any evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit._core.columns import Column


class Block(NamedTuple):
    positions: np.ndarray  # of its columns in the table
    weights: np.ndarray  # of those columns against each other
    prior: float  # its share of the squared distance between two rows; all blocks' add up to 1


def blocks_of(columns: Sequence[Column] | None, varies: np.ndarray) -> list[Block]:
    """A block for each feature set, and for those of its columns that relate bands or have a prior of their own.

    The families of one set, such as radiomics', repeat each other's facts, and do better damped together than apart.
    `varies` marks the columns that are not constant; the others are in no block. Columns of one part largely repeat
    each other, so a part counts only as the root of their number, and a small part is heard. A part's bands count
    as one band.
    """
    members: dict[tuple[str, bool, float], list[int]] = {}
    described = columns or [Column("")] * len(varies)
    for position in np.flatnonzero(varies).tolist():
        column = described[position]
        members.setdefault((column.set, column.band is None, column.prior), []).append(position)
    blocks = []
    for positions in members.values():
        own = [described[position] for position in positions]
        n_bands = len({column.band for column in own})
        _, parts, sizes = np.unique([column.part for column in own], return_inverse=True, return_counts=True)
        counts_as = np.sqrt(sizes / n_bands)
        blocks.append(Block(np.array(positions), np.sqrt(counts_as / sizes)[parts], own[0].prior * counts_as.sum()))
    total = sum(block.prior for block in blocks)
    return [block._replace(prior=block.prior / total) for block in blocks]
