import csv
import json

import mahotas
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import texturekit as tk
from reference import glcm

H = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]])
seeds = st.integers(0, 2**32 - 1)


def at_zero_degrees(image, name, **options):
    return tk.haralick(image, features=[name], offsets=[(0, 1)], **options)[name][0]


def test_the_papers_worked_matrices():
    binary = [list(map(int, row)) for row in ("111111", "000000", "111011", "110111", "011100", "000100")]
    options = {"offsets": [(0, 1)], "symmetric": False}
    assert tk.cooccurrence(np.array(binary, bool), **options).tolist() == [[[9, 4], [4, 13]]]
    grey = [
        [254, 232, 251, 210, 205, 248],
        [10, 50, 90, 66, 16, 2],
        [208, 131, 120, 4, 251, 66],
        [141, 232, 9, 205, 210, 227],
        [60, 135, 90, 189, 23, 27],
        [5, 48, 84, 210, 98, 0],
    ]
    counts = tk.cooccurrence(grey, levels=3, value_range=(0, 256), **options)
    assert counts.tolist() == [[[6, 2, 3], [3, 2, 2], [3, 2, 7]]]


def test_angles_and_distances():
    assert_allclose(tk.haralick(H, levels=4)["contrast"], [0.583333, 0.444444, 1, 1.777778], atol=1e-6)
    assert tk.haralick(H, levels=4, offsets=[(2, 2)])["contrast"] == 6.5
    both = tk.haralick(H, levels=4, distances=[1, 2])["contrast"]
    assert len(both) == 8 and both[7] == 6.5


@pytest.mark.parametrize("shift", [0, 100])
def test_corrected_formulas(shift):
    expected = {"sum_variance": 3.576389, "difference_variance": 0.409722, "maximal_correlation_coefficient": 0.864842}
    for name, value in expected.items():
        assert at_zero_degrees(H + shift, name, levels=4) == pytest.approx(value, abs=1e-6)


def test_sixteen_bits_floats_and_masks():
    assert at_zero_degrees(np.array([[0, 65535], [65535, 0]], np.uint16), "contrast", levels=8) == 49
    steps = tk.cooccurrence([[0, 0.3, 0.6, 0.9]], levels=4, offsets=[(0, 1)], symmetric=False)
    assert_array_equal(steps[0], np.eye(4, k=1))
    image = np.array([[0, 0, 1, 9], [0, 1, 1, 9]])
    assert at_zero_degrees(image, "contrast", levels=2, mask=image < 9) == 0.5


def test_dim_sixteen_bit_data_uses_the_whole_range(data):
    used = tk.cooccurrence(tk.read_image(data / "ordinary/nuclei_12bit.tif")).sum(axis=(0, 1)) > 0
    assert used[0] and used[-1] and used.sum() > 50


def test_a_thin_region_has_values_at_ninety_degrees_alone():
    assert_array_equal(np.isnan(tk.haralick(H, mask=np.indices(H.shape)[1] == 1)["entropy"]), [1, 1, 0, 1])


def test_a_constant_image():
    values = {name: value[0] for name, value in tk.haralick(np.full((70, 90), 0.3)).items()}
    ones = {"angular_second_moment", "correlation", "inverse_difference_moment", "max_probability"}
    assert values == pytest.approx(
        {name: 2 if name == "sum_average" else float(name in ones) for name in values}, abs=1e-15
    )


@given(seeds, st.sampled_from([2, 3, 8, 13, 64, 300]), st.booleans(), st.booleans(), st.sampled_from("BHfdh"))
def test_counts_and_statistics_match_the_reference(seed, levels, symmetric, volume, dtype):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 9, 3) if volume else rng.integers(1, 90, 2)
    image = rng.integers(0, rng.choice([1, 3, 200]), shape).astype(dtype)
    mask = rng.random(shape) < 0.8 if rng.random() < 0.5 else None
    offsets = rng.integers(-4, 5, (rng.integers(1, 6), len(shape))).tolist()
    value_range = (20, 120) if rng.random() < 0.3 else None
    options = {"levels": levels, "offsets": offsets, "symmetric": symmetric, "mask": mask, "volume": volume}
    quantised = glcm.quantise(image, levels, mask, value_range)
    expected = [glcm.count(quantised, levels, offset, symmetric) for offset in offsets]
    assert_array_equal(tk.cooccurrence(image, value_range=value_range, **options), expected)
    expected = list(map(glcm.statistics, expected))
    # Without the maximal correlation, whole matrices are added up, and not lists of their cells.
    for names in (glcm.NAMES, [name for name in glcm.NAMES if name != "maximal_correlation_coefficient"]):
        for name, values in tk.haralick(image, features=names, value_range=value_range, **options).items():
            assert_allclose(values, [one[name] for one in expected], rtol=1e-8, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("levels", [2, 8, 16, 32, 64, 256])
@pytest.mark.parametrize("jobs", [1, 3])
def test_large_images_in_bands(levels, jobs):
    image = np.random.default_rng(0).integers(0, 256, (1300, 1250), np.uint8)
    offsets = [*glcm.PLANE, (7, -3)]
    expected = [glcm.count(np.minimum(image.astype(int) * levels // 255, levels - 1), levels, o) for o in offsets]
    assert_array_equal(tk.cooccurrence(image, levels=levels, offsets=offsets, jobs=jobs), expected)
    expected = list(map(glcm.statistics, expected))
    for name, values in tk.haralick(image, levels=levels, offsets=offsets, jobs=jobs).items():
        assert_allclose(values, [one[name] for one in expected], rtol=1e-7, atol=1e-6, err_msg=name)


@given(seeds, st.sampled_from([2, 4, 7]), st.booleans())
def test_few_levels_are_counted_three_directions_at_a_time(seed, levels, volume):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, rng.integers(10, 16, 3) if volume else rng.integers(35, 60, 2), np.uint8)
    image[: rng.integers(len(image))] = 0
    offsets = rng.permutation(list(np.ndindex((3,) * image.ndim))) - 1
    offsets = offsets[: rng.integers(1, 14)] * rng.integers(1, 4)
    expected = [glcm.count(glcm.quantise(image, levels), levels, offset, False) for offset in offsets]
    assert_array_equal(tk.cooccurrence(image, levels=levels, offsets=offsets, symmetric=False, volume=volume), expected)


def test_a_palette_image_counts_by_its_colours_and_bands_are_refused(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    palette = Image.fromarray(colours).quantize(16)
    assert_array_equal(tk.cooccurrence(palette), tk.cooccurrence(np.asarray(palette.convert("RGB"))))
    tifffile.imwrite(tmp_path / "cells.ome.tif", colours.T, photometric="minisblack", metadata={"axes": "CYX"})
    with pytest.raises(tk.InputError, match="pass one of them, or use extract"):
        tk.haralick(tmp_path / "cells.ome.tif")


def test_statistics_match_mahotas():
    image = np.random.default_rng(1).integers(0, 32, (60, 70), np.uint8)
    theirs = mahotas.features.haralick(image, use_x_minus_y_variance=True)[[0, 3, 2, 1]]
    theirs[:, 5] += 2  # its levels count from 0
    assert_allclose(np.array(list(tk.haralick(image, levels=32).values()))[:13].T, theirs, rtol=1e-9)


@given(seeds, st.integers(2, 256), st.booleans())
def test_one_image_gives_the_same_levels_in_every_number_type(seed, levels, colour):
    rng = np.random.default_rng(seed)
    image = rng.integers(rng.integers(100), rng.integers(101, 257), (20, 20, 3)[: 2 + colour]).astype(np.uint8)
    expected, wide = tk.cooccurrence(image, levels=levels), image.astype(np.uint16)
    # float32 cannot tell all the mixes of three channels apart.
    for form in (wide * 16, wide * 257, wide.astype(">u2"), image / 255, image / (255 if colour else np.float32(255))):
        assert_array_equal(tk.cooccurrence(form, levels=levels), expected)


def test_transparent_masked_and_infinite_pixels_do_not_count():
    rng = np.random.default_rng(2)
    image, valid = rng.integers(0, 256, (20, 30, 3), np.uint8), rng.random((20, 30)) < 0.7
    expected = tk.cooccurrence(image @ [0.299, 0.587, 0.114], mask=valid)
    hidden = np.dstack([~valid] * 3)
    for form in (np.dstack([image, valid]), np.ma.array(image, mask=hidden), np.where(hidden, np.inf, image)):
        assert_array_equal(tk.cooccurrence(form), expected)


def test_tsallis_entropy_of_order_one_is_the_limit():
    near, at = (tk.haralick(H, levels=4, q=q)["tsallis_entropy"] for q in (1 + 1e-7, 1))
    assert_allclose(at, near, rtol=1e-6)


def test_all_ibsi_reference_values(data):
    phantom = json.loads((data / "ibsi/phantom.json").read_text())
    with open(data / "ibsi/glcm_reference.csv") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 150
    assert_array_equal(tk.read_image(data / "ibsi/phantom.nii.gz"), phantom["image"])
    for row in rows:
        name, aggregate = row["feature"].lower().replace(" ", "_"), row["aggregation"].lower().replace(", ", "-")
        options = {"mask": phantom["mask"], "levels": 6, "volume": True, "aggregate": aggregate}
        value = tk.haralick(phantom["image"], features=name, **options)[name][0]
        assert float(f"{value:.3g}") == float(row["value"]), row


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((5, 5, 5)), {}, "colour.*volume=True"),
        (np.zeros((0, 5)), {}, "empty"),
        (H, {"volume": True}, "3 axes"),
        (H, {"levels": 65536}, "levels must be.*4096"),
        (H, {"levels": 4096, "distances": range(1, 9)}, "limit"),
        (H, {"value_range": (3, 3)}, "low then high"),
        (H, {"offsets": [(0.5, 1)]}, "whole"),
        (H, {"mask": np.ones((2, 2))}, "mask's shape"),
        (H, {"features": ["energy"]}, "unknown statistic"),
        (H * 1j, {}, "real numbers"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises(tk.InputError, match=message):
        tk.haralick(image, **options)


@settings(max_examples=200)
@given(seeds, st.sampled_from([2, 5, 64, 200]), st.sampled_from([0, 0.5, 3]), st.booleans())
def test_the_maximal_correlation_matches_a_full_decomposition(seed, levels, blur, symmetric):
    rng = np.random.default_rng(seed)
    image = ndimage.gaussian_filter(rng.random(rng.integers(3, 150, 2)), blur) ** rng.choice([1, 9])
    found = tk.haralick(image, features="maximal_correlation_coefficient", levels=levels, symmetric=symmetric)
    matrices = tk.cooccurrence(image, levels=levels, symmetric=symmetric)
    for name, values in found.items():
        assert_allclose(values, [glcm.statistics(matrix)[name] for matrix in matrices], atol=1e-7)
        assert values.min() >= 0 and values.max() <= 1
