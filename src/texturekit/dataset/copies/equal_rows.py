"""Rows of a table that agree to rounding, which is how copies show where there are no pixels."""

import numpy as np

from texturekit._core.jit import lean_kernel

_SAMPLE_ROWS = 256  # enough to tell each column's spread
_RUN = 8  # sorted values this far apart give the spread, so that a few copies in between do not shrink it
_OF_SPREAD = 1e-4  # covers a few decimals of a value of about the column's spread
_OF_VALUE = 1e-5  # covers six significant digits
_FLOAT_ROUNDING = 1e-11  # covers sums taken in another order
_LOOSE_COLUMNS = 3  # with fewer, distinct rows of a long table would agree to a few digits by chance
_TELLING_COLUMNS = 5  # with fewer, rows of round numbers can be equal by chance
_KEY_COLUMNS = 16  # the most that make a key, for a table whose values often repeat
_DISTINCT_KEY_COLUMNS = 2  # enough where they do not
_MOST_STEPS = 1.5  # the two parts of a tolerance add up to √2 steps at most
_MOST_COMPARISONS = 64  # for each row, which bounds the time however crowded the keys are


def find_equal_rows(values: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first that agrees with it to rounding; its own if none does."""
    values = np.require(values, np.float64, ["C", "W"])
    count, width = values.shape
    if count < 2 or not width:
        return np.arange(count)
    sample = np.sort(np.nan_to_num(values[:: -(-count // _SAMPLE_ROWS)], posinf=0, neginf=0), axis=0)
    absolute, relative = _tolerances(sample)

    # On this scale rounding moves a value by about 1 at most, so equal rows have close keys.
    varied = _key_columns(sample)
    steps = np.arcsinh(values.take(varied, axis=1) * (relative / absolute)[varied]) / relative[varied]
    steps[~np.isfinite(steps)] = 0
    weights = np.random.default_rng(0).uniform(0.5, 1, len(varied))
    keys = np.einsum("ij,j->i", steps, weights)
    order = np.argsort(keys)
    leaders = np.arange(count)
    reach = _MOST_STEPS * weights.sum()
    _follow(values, order, keys[order], steps[order, 0], reach, absolute, relative, np.empty_like(order), leaders)

    if width < _TELLING_COLUMNS:
        is_round = ~(np.abs(values.round(6) - values) > 0).any(axis=1)
        leaders = np.where(is_round, count + np.arange(count), leaders)
    first = np.full(2 * count, count)
    np.minimum.at(first, leaders, np.arange(count))
    return first[leaders]


def _key_columns(sample: np.ndarray) -> np.ndarray:
    """The sorted columns with the most distinct values."""
    repeats = np.count_nonzero(np.diff(sample, axis=0) == 0, axis=0)
    best = np.argsort(repeats, kind="stable")
    return best[: _KEY_COLUMNS if repeats[best[:_DISTINCT_KEY_COLUMNS]].any() else _DISTINCT_KEY_COLUMNS]


def _tolerances(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sorted column, how far rounding may move a value: an amount, plus a share of the value.

    The spread is judged where values are dense, so tight classes that lie far apart are not taken for copies.
    """
    run = max(min(_RUN, len(sample) // 4), 1)
    gaps = np.sort(sample[run:] - sample[:-run], axis=0)
    spread = gaps[len(gaps) // 2] * len(sample) / run
    if sample.shape[1] < _LOOSE_COLUMNS:
        return _FLOAT_ROUNDING * spread + 1e-100, np.full(len(spread), _FLOAT_ROUNDING)
    size = np.abs(sample[len(sample) // 2]) + spread + 1e-100
    # Values such as 1,000,000 ± 1 differ in their last digits alone, so the share must be smaller there.
    relative = np.clip(0.01 * spread / size, _FLOAT_ROUNDING, _OF_VALUE)
    return _OF_SPREAD * spread + 1e-100, relative


@lean_kernel
def _follow(
    values: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
    checks: np.ndarray,
    reach: float,
    absolute: np.ndarray,
    relative: np.ndarray,
    leaders: np.ndarray,
    leader_of: np.ndarray,
) -> None:
    """Each row in turn follows an earlier leader that it agrees with, or becomes one. So no chains form.

    `checks` is a second key, which spares most comparisons a trip to the table. `leaders` is room for their
    positions in `order`. Each row starts as its own leader in `leader_of`.
    """
    n_leaders = 0
    for position in range(order.size):
        row = order[position]
        for earlier in range(n_leaders - 1, -1, -1):
            if n_leaders - earlier > _MOST_COMPARISONS or keys[position] - keys[leaders[earlier]] > reach:
                break
            if abs(checks[position] - checks[leaders[earlier]]) > _MOST_STEPS:
                continue
            if _agree(values[row], values[order[leaders[earlier]]], absolute, relative):
                leader_of[row] = order[leaders[earlier]]
                break
        if leader_of[row] == row:
            leaders[n_leaders] = position
            n_leaders += 1


@lean_kernel
def _agree(a: np.ndarray, b: np.ndarray, absolute: np.ndarray, relative: np.ndarray) -> bool:
    for column in range(a.size):
        if np.isnan(a[column]) != np.isnan(b[column]):
            return False
        if abs(a[column] - b[column]) > absolute[column] + relative[column] * abs(a[column]):
            return False
    return True
