"""The options that the manual gives for CellProfiler's MeasureTexture, against the call to mahotas that it makes."""

import mahotas
import numpy as np
import pytest

import texturekit as tk
from texturekit.features.glcm.statistics import HARALICK_NAMES


@pytest.mark.parametrize(("bits", "value_range"), [(8, (0, 256)), (16, (-128.5, 65663.5))])
def test_eleven_of_thirteen_statistics_match(bits, value_range):
    rng = np.random.default_rng(0)
    top = 2**bits - 1
    image = (rng.uniform(0.1, 0.4, (40, 40)) * top + np.linspace(0, top / 2, 40)).astype(f"uint{bits}")
    inside = np.hypot(*(np.indices(image.shape) - 20)) < 17
    as_bytes = np.rint(image / top * 255).astype(np.uint8)
    theirs = mahotas.features.haralick(as_bytes * inside, distance=3, ignore_zeros=True).mean(axis=0)
    row = tk.extract([image], "glcm", masks=[inside], distances=3, levels=256, value_range=value_range).iloc[0]
    row.index = [name.partition("@")[0] for name in row.index]
    ours = np.array([row[f"glcm_{name}_d3_mean"] for name in HARALICK_NAMES[:13]])
    differing = [name for name, same in zip(HARALICK_NAMES, np.isclose(ours, theirs), strict=False) if not same]
    assert differing == ["sum_average", "difference_variance"]
    assert ours[5] - 2 == pytest.approx(theirs[5])
