import numpy as np
import pytest

from texturekit.studies.synthetic import texture


@pytest.fixture(scope="session")
def scene():
    """Three textures in four quarters, each pixel's index among them, and a stroke on each."""
    rng = np.random.default_rng(0)
    truth = np.kron([[0, 1], [2, 0]], np.ones((100, 120), int))
    image = np.choose(truth, [texture(name, truth.shape, rng) for name in ("weave", "pores", "fibres")])
    painted = np.zeros(truth.shape, np.uint8)
    painted[50, 20:100] = 1
    painted[20:80, 180] = 5
    painted[150, 20:100] = 7
    return image, truth, painted
