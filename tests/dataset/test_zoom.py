import numpy as np
import pytest

import texturekit as tk
from texturekit.dataset.zoom import zoomed, zooms_for
from texturekit.features.settings import Settings
from texturekit.image.image import as_image
from texturekit.studies.synthetic import texture


def stripes(period, side):
    return np.tile(np.sin(2 * np.pi * np.arange(side) / period), (side, 1))


@pytest.mark.parametrize("side", [96, 2000])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_copy_has_its_texture_scaled_and_a_bounded_size(factor, side):
    pixels = zoomed(as_image(stripes(8, side)), factor).pixels
    cycles = abs(np.fft.rfft(pixels[0])).argmax()
    assert pixels.shape[1] / cycles == pytest.approx(8 * factor)
    assert max(pixels.shape) <= min(side, 256)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_pixels_that_do_not_count_stay_out_of_a_copy(factor):
    mask = np.ones((64, 64), bool)
    mask[25:35, 20:40] = False
    copy = zoomed(as_image(np.where(mask[..., None], [10, 20, 30], 255).astype(np.uint8), mask), factor)
    np.testing.assert_allclose(copy.pixels[copy.valid] - [10, 20, 30], 0, atol=1e-3)
    assert 0.5 < copy.valid.mean() < 1


def test_too_little_gives_no_copy():
    ring = np.ones((64, 64), bool)
    ring[8:56, 8:56] = False
    assert zoomed(as_image(stripes(8, 64), ring), 2) is None
    assert zoomed(as_image(stripes(8, 20)), 0.5) is None


def test_only_small_sets_of_the_default_features_get_copies():
    assert zooms_for(Settings.of(), 50)
    assert not zooms_for(Settings.of(), 50_000)
    for settings in (Settings.of("deep,multiscale"), Settings.of(band=(1, 2)), Settings.of(spacing=1)):
        assert not zooms_for(settings, 50)


def test_fine_and_coarse_grain_are_still_told_apart():
    random = np.random.default_rng(0)
    fine = [texture("pores", (128, 128), random).reshape(64, 2, 64, 2).mean(axis=(1, 3)) for _ in range(30)]
    coarse = [texture("pores", (128, 128), random)[:64, :64].astype(float) for _ in range(30)]
    model = tk.TextureClassifier().fit(fine[:10] + coarse[:10], [0] * 10 + [1] * 10)
    chances = model.predict_proba(fine[10:] + coarse[10:])
    assert chances[np.arange(40), np.arange(40) // 20].mean() > 0.9
