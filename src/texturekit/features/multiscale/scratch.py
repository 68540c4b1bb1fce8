"""Working planes that each thread reuses from tile to tile.

Fresh megabytes cost a page fault for every 4 KB, which took longer than the arithmetic on them.
"""

import threading
from math import prod

import numpy as np

_local = threading.local()


def scratch(slot: str, *shape: int) -> np.ndarray:
    """Uninitialised float32, valid until this thread asks for `slot` again."""
    buffers = _local.__dict__
    buffer = buffers.get(slot)
    if buffer is None or buffer.shape != shape:
        whole = None if buffer is None else buffer.base
        if whole is None or whole.size < prod(shape):
            whole = np.empty(prod(shape), np.float32)
        buffer = buffers[slot] = whole[: prod(shape)].reshape(shape)
    return buffer
