"""The threshold: the rate that it keeps, and changing it without training again."""

import numpy as np
import pytest

from texturekit.anomaly.threshold import HeldOutScores, tail_exponent


@pytest.mark.parametrize("n_images", [3, 19, 200])
def test_the_threshold_keeps_its_rate_at_any_size_where_peaks_follow_the_law(n_images):
    rng = np.random.default_rng(0)
    tail = 0.2
    passed = []
    for _ in range(300):
        blocks = 2 * rng.exponential(size=(n_images, 64)) ** -tail  # Fréchet's law
        scores = HeldOutScores(blocks.max(axis=1), np.full(n_images, 64), n_images, tail_exponent(blocks.ravel()))
        threshold = scores.threshold(0.05)
        passed.append([1 - np.exp(-area * (threshold.for_area(area) / 2) ** (-1 / tail)) for area in (64, 1024)])
    np.testing.assert_allclose(np.mean(passed, axis=0), 0.05, atol=0.025)
