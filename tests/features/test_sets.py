import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import texturekit as tk
from texturekit.features.names import settings_for_columns
from texturekit.features.registry import SETS
from texturekit.features.settings import Settings
from texturekit.studies.synthetic import texture

FLAT_SETS = ("multiscale", "lbp", "haralick", "spectral", "gaussian", "correlative", "glcm")
EVERY_SET = ",".join(FLAT_SETS)


def sample(seed, colour=False, shape=(40, 52)):
    rng = np.random.default_rng(seed)
    planes = [texture("grains", shape, rng) for _ in range(3 if colour else 1)]
    return np.dstack(planes) if colour else planes[0]


def test_sizes_and_names():
    sizes = {name: len(Settings.of(name).names) for name in ("haralick", "spectral", "correlative", "glcm")}
    assert sizes == {"haralick": 104, "spectral": 312, "correlative": 30, "glcm": 27}
    columns = Settings.of(list(SETS)).names
    assert len(set(columns)) == len(columns)
    assert {"original_contrast_45", "canny_entropy_range", "mean_fractal_dimension"} <= set(columns)


def test_the_papers_set_uses_asymmetric_matrices():
    image = sample(0)
    row, expected = tk.extract([image], "haralick").iloc[0], tk.haralick(image, symmetric=False)["entropy"]
    found = [row[f"original_entropy_{name}"] for name in (0, 45, 90, 135, "mean", "range")]
    assert_allclose(found, [*expected, expected.mean(), np.ptp(expected)])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"levels": 32, "q": 0.5},
        {"max_lag": 6, "band": 2},
        {"distances": (1, 3), "value_range": (-5.5, 1e6)},
        {"band": (4, 1, 2, 3), "spacing": (0.5, 2), "interpolation": "cubic"},
    ],
)
def test_column_names_give_back_their_settings(options):
    settings = Settings.of("multiscale,spectral,correlative,glcm", **options)
    assert settings_for_columns(settings.names) == settings


def test_columns_need_only_their_families():
    assert settings_for_columns(["rho_0_1", "mean_contrast_0"]).to_document()["families"] == ["mean", "correlative"]
    assert settings_for_columns(["rho_0_1", "age"]) is None
    assert settings_for_columns(["mean_contrast_0", "mean_contrast_45@levels=8"]) is None


@given(st.integers(0, 10**6), st.booleans())
def test_pixels_outside_the_mask_change_nothing(seed, colour):
    rng, image = np.random.default_rng(seed), sample(seed, colour).astype(float)
    mask = np.kron(rng.random((10, 13)) < 0.8, np.ones((4, 4), bool))
    other = image.copy()
    other[~mask] = rng.choice([0, 1e9, np.nan], other[~mask].shape)
    table = tk.extract([image, other], EVERY_SET, masks=[mask, mask])
    assert_array_equal(table.iloc[0], table.iloc[1])


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_every_number_type_gives_the_same_features(colour, seed):
    image = sample(seed, colour)
    wide = image.astype(np.uint16)
    table = tk.extract([image, wide * 16, wide * 257, image / 255], EVERY_SET)
    for _, row in table.iterrows():
        assert_allclose(row, table.iloc[0], rtol=1e-4, atol=1e-4)
    if not colour:
        table = tk.extract([image, image / np.float32(255)], "multiscale,spectral,correlative,glcm")
        assert_allclose(table.iloc[1], table.iloc[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("features", ["haralick", "glcm", EVERY_SET])
def test_a_region_equals_its_own_crop(features):
    image = sample(1, shape=(90, 120))
    ids = np.zeros(image.shape, np.int64)
    ids[3:40, 5:60], ids[20:80, 50:110], ids[85, 2:30], ids[50:70, 2], ids[88, 100] = 7, 3, 9, 2**40, 11
    ids[30:35, 70:80] = 0
    table = tk.extract([image], features, regions=[ids]).loc[0]
    assert list(table.index) == [3, 7, 9, 11, 2**40]
    for region in (3, 7):
        rows, columns = np.nonzero(ids == region)
        box = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert_array_equal(table.loc[region], tk.extract([image[box]], features, masks=[ids[box] == region]).iloc[0])
    if features == "haralick":
        thin = table.loc[2**40]
        assert np.isnan(thin["original_contrast_0"]) and thin["original_contrast_mean"] == thin["original_contrast_90"]


def test_thousands_of_regions():
    image = sample(2, shape=(500, 1000))
    ids = np.kron(np.arange(1, 5001).reshape(50, 100), np.ones((10, 10), int))
    crops = [image[y : y + 10, x : x + 10] for y in range(0, 500, 10) for x in range(0, 1000, 10)]
    assert_array_equal(tk.extract([image], "haralick", regions=[ids]), tk.extract(crops, "haralick"))


def test_only_some_sets_take_volumes():
    volume = np.random.default_rng(0).integers(0, 50, (6, 9, 8))
    row = tk.extract([volume], "glcm", volume=True, distances=[1, 2]).iloc[0]
    directions = tk.haralick(volume, volume=True, distances=[2])["contrast"]
    assert len(directions) == 13 and row["glcm_contrast_d2_mean@distances=1:2"] == pytest.approx(directions.mean())
    with pytest.raises(tk.InputError, match=r"only these sets measure: .*glcm"):
        tk.extract([volume], "spectral", volume=True)


def test_a_large_image_gives_the_same_on_any_number_of_threads():
    image = np.tile(sample(3, True, (150, 160)), (8, 8, 1))
    assert_array_equal(tk.extract([image], EVERY_SET, jobs=1), tk.extract([image], EVERY_SET, jobs=3))


@pytest.mark.parametrize("features", FLAT_SETS)
def test_an_image_too_small_is_refused(features):
    with pytest.raises(tk.InputError, match="image 0: it is too small"):
        tk.extract([np.zeros((1, 1))], features)
