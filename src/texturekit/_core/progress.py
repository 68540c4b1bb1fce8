"""How far a long piece of work has come. The library reports it, and the command line shows it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Progress = Callable[[int, int], None]
"""Called with the work done so far, and the total."""

Display = Callable[[str], AbstractContextManager[Progress]]
"""Opens a bar for an activity, such as "Measuring"."""

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def no_progress(done: int, total: int) -> None:
    pass


def progress(activity: str) -> AbstractContextManager[Progress]:
    """Yield the function that takes this activity's progress."""
    display = _display.get()
    return nullcontext(no_progress) if display is None else display(activity)


@contextmanager
def showing_progress(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
