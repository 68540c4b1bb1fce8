"""Working arrays that are reused from one stack of tiles to the next.

Fresh megabytes cost a page fault for every 4 KB, which takes longer than the arithmetic on them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np


class Workspace:
    """Hands out arrays that never overlap. Each stack asks in the same order, so each buffer keeps its size."""

    def __init__(self) -> None:
        self._buffers: list[np.ndarray] = []
        self._in_use = 0

    def array(self, *shape: int) -> np.ndarray:
        """Uninitialised float32, valid until `release`."""
        size = prod(shape)
        position = self._in_use
        if position == len(self._buffers):
            self._buffers.append(np.empty(size, np.float32))
        elif self._buffers[position].size < size:
            self._buffers[position] = np.empty(size, np.float32)
        self._in_use += 1
        return self._buffers[position][:size].reshape(shape)

    def release(self) -> None:
        self._in_use = 0


_idle: list[Workspace] = []  # `pop` and `append` are atomic, so threads need no lock


@contextmanager
def borrowed_workspace() -> Iterator[Workspace]:
    """A workspace that nobody else is using. It outlives the call, so a loop over single images reuses it too."""
    try:
        workspace = _idle.pop()
    except IndexError:
        workspace = Workspace()
    try:
        yield workspace
    finally:
        workspace.release()
        _idle.append(workspace)
