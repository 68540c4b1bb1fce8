"""A second look, at the size of the training images, at places that smaller windows found unfamiliar.

A small window of a known texture is noisier than any training image, and can lie as far from them all as a foreign
texture does. So its flag stands only if the block around it is unfamiliar too.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise, product

import numpy as np

from texturekit._core.parallel import ordered_map, spans
from texturekit.image.image import Image

_LARGEST_BLOCK = 600  # features are a mean over tiles, so past a few tiles they hardly get steadier
_BATCH_BLOCKS = 8


def block_edges(length: int, side: int) -> list[int]:
    """Along one axis: equal blocks of at least `side`, as far as the length allows."""
    count = max(length // min(side, _LARGEST_BLOCK), 1)
    return [index * length // count for index in range(count + 1)]


def clear_false_alarms(
    image: Image,
    codes: np.ndarray,
    unfamiliar: np.ndarray,
    edges: tuple[Sequence[int], Sequence[int]],
    is_familiar: Callable[[list[Image | None]], np.ndarray],
) -> None:
    """Change `unfamiliar` in place. `edges` are those of the blocks, down and across.

    A mixture is unfamiliar too, so only one class of a block is measured: the one with most of its flags.
    """
    rows, columns = ([slice(*pair) for pair in pairwise(along)] for along in edges)
    boxes = [box for box in product(rows, columns) if unfamiliar[box].any()]

    def suspect(box: tuple[slice, slice]) -> Image | None:
        code = np.bincount(codes[box][unfamiliar[box]]).argmax()
        return image.part(box, codes[box] == code)

    def judge(batch: slice) -> np.ndarray:
        return is_familiar(list(map(suspect, boxes[batch])))

    batches = spans(len(boxes), _BATCH_BLOCKS)
    for batch, verdicts in zip(batches, ordered_map(judge, batches), strict=True):
        for box, familiar in zip(boxes[batch], verdicts, strict=True):
            if familiar:
                unfamiliar[box] = False
