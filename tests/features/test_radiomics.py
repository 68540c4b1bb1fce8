"""Whole numbers in float32 stand for every image here where they can: each other number type is one more compile."""

import csv
import logging

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import texturekit as tk
from reference import glcm
from reference import radiomics as reference
from texturekit.features.radiomics import frames, zones
from texturekit.features.radiomics import measure as matrices

AGGREGATES = ("2d-averaged", "2d-slice-merged", "2.5d-direction-merged", "2.5d-merged", "3d-averaged", "3d-merged")
IBSI_SETTINGS = {
    "digital_phantom": ("--bin-width 1", AGGREGATES),
    "A": ("--keep-range -500,400 --bin-width 25", AGGREGATES[:4]),
    "B": ("--spacing 2,2 --keep-range -500,400 --levels 32", AGGREGATES[:4]),
    "C": ("--spacing 2 --keep-range -1000,400 --bin-width 25", AGGREGATES[4:]),
    "D": ("--spacing 2 --drop-outliers 3 --levels 32", AGGREGATES[4:]),
    "E": ("--spacing 2 --interpolation cubic --keep-range -1000,400 --drop-outliers 3 --levels 32", AGGREGATES[4:]),
}
seeds = st.integers(0, 2**32 - 1)


def measure(values, mask=None, features="radiomics", **options):
    masks = None if mask is None else [mask]
    table = tk.extract([np.asarray(values, np.float32)], features, masks=masks, volume=np.ndim(values) == 3, **options)
    return table.iloc[0].rename(lambda name: name.split("@")[0])


def family_of(row, prefix):
    """By IBSI's tags, less the prefix and the aggregate's suffix."""
    names = [name for name in row.index if name.startswith(f"{prefix}_")]
    return {name.removeprefix(f"{prefix}_").split("_2")[0].split("_3D")[0]: row[name] for name in names}


def assert_matches(found, expected):
    if not expected:
        assert np.isnan(list(found.values())).all()
    else:
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-7)


def random_region(rng, axes):
    """Noise, patches or one level; whole, with holes, a thin sheet or one voxel."""
    shape = rng.integers(2, 7, 3) if axes == 3 else rng.integers(2, 17, 2)
    field = ndimage.gaussian_filter(rng.random(shape), rng.choice([0, 1]))
    values = 1 + np.floor((field - field.min()) / np.ptp(field) * rng.choice([0, 1.9, 4, 40]))
    mask = rng.random(shape) < rng.choice([0, 0.3, 0.8, 1, 1])
    if rng.random() < 0.2:
        mask &= np.indices(shape)[rng.integers(axes)] == 1
    mask.flat[rng.integers(mask.size)] = True
    return values, mask


def textured_volume(shape, seed=0):
    return (ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.2) * 900).round()


@pytest.mark.parametrize("setting", IBSI_SETTINGS)
def test_every_ibsi_reference_value_through_the_command(setting, data, cli):
    with open(data / "ibsi/reference.csv") as file:
        everything = list(csv.DictReader(file))
    assert len(everything) == 1606 and {row["setting"] for row in everything} == set(IBSI_SETTINGS)
    expected = [row for row in everything if row["setting"] == setting]
    image, mask = ("phantom", "mask") if setting == "digital_phantom" else ("ct/image", "ct/mask")
    inputs = [data / f"ibsi/{image}.nii.gz", "--mask", data / f"ibsi/{mask}.nii.gz"]
    options, aggregates = IBSI_SETTINGS[setting]
    found = {}
    for aggregate in aggregates:
        assert (
            cli("extract", *inputs, *options.split(), "--aggregate", aggregate, "--names", "ibsi", "-o", "t.csv")[0]
            == 0
        )
        with open("t.csv") as file:
            found |= next(csv.DictReader(file))
    assert found.keys() - {"path"} == {row["tag"] for row in expected}
    for row in expected:
        value = float(found[row["tag"]])
        if tolerance := float(row["tolerance"]):
            assert value == pytest.approx(float(row["value"]), abs=tolerance), row
        else:
            assert float(f"{value:.3g}") == float(row["value"]), row


@settings(max_examples=100)
@given(seeds, st.sampled_from([2, 3, 3]), st.sampled_from(AGGREGATES), st.booleans())
def test_every_family_matches_its_reference(seed, axes, aggregate, resegmented):
    values, outline = random_region(np.random.default_rng(seed), axes)
    top = np.median(values[outline]) + 0.5 if resegmented else 99
    kept = outline & (values <= top)
    levels = (values * kept).astype(int)
    row = measure(values, outline, aggregate=aggregate, bin_width=1, keep_range=(1, top), names="ibsi")
    assert_matches(family_of(row, "stat"), reference.statistics(values[kept]))
    assert_matches(family_of(row, "ih"), reference.histogram(levels[kept], levels.max()))
    for prefix, expected in reference.textures(levels, outline, aggregate).items():
        assert_matches(family_of(row, prefix), expected)


@settings(max_examples=40)
@given(seeds, st.sampled_from([2, 3]), st.sampled_from(AGGREGATES), st.sampled_from([2, 5, 64]))
def test_cooccurrence_matches_its_reference_at_each_distance(seed, axes, aggregate, n_levels):
    values, mask = random_region(np.random.default_rng(seed), axes)
    row = measure(values, mask, "glcm", aggregate=aggregate, levels=n_levels, distances=[3, 1])
    for distance in (1, 3):
        expected = reference.cooccurrence(glcm.quantise(values, n_levels, mask) + 1, n_levels, aggregate, distance)
        found = [row[f"glcm_{name}_d{distance}_mean"] for name in glcm.NAMES]
        assert_allclose(found, [expected.get(name, np.nan) for name in glcm.NAMES], rtol=1e-8, atol=1e-6)


@pytest.mark.parametrize(("shape", "width"), [((9, 20, 22), 150), ((9, 20, 22), 9), ((80, 60), 400)])
@pytest.mark.parametrize("aggregate", ["2d-averaged", "2.5d-merged", "3d-averaged"])
def test_slabs_and_threads_change_nothing(shape, width, aggregate, monkeypatch):
    values = textured_volume(shape)
    mask = textured_volume(shape, 1) > -150
    options = {"aggregate": aggregate, "bin_width": width, "keep_range": (-300, 900)}
    whole = measure(values, mask, **options)
    small = {"_LEAST_SLAB": 200, "_MOST_SLAB": 200, "_PLACES_A_SEAM": 2, "_MOST_WAITING_CELLS": 50}
    for name, size in small.items():
        monkeypatch.setattr(matrices, name, size)
    monkeypatch.setattr(frames, "BATCH_SIZE", 300)
    monkeypatch.setattr(frames, "_FILL_SIZE", 300)
    monkeypatch.setattr(zones, "_SPREAD_SIZE", 300)
    one, three = (measure(values, mask, jobs=jobs, **options) for jobs in (1, 3))
    assert_array_equal(one, three)
    assert_allclose(one, whole, rtol=1e-9)


def test_a_large_volume_matches_the_references():
    values = textured_volume((70, 96, 96)) // 90
    levels = (values - values.min() + 1).astype(int)
    row = measure(values, bin_width=1, names="ibsi", jobs=3)
    found = reference.zones(levels, levels > 0)
    assert max(size for _, size, _ in found) > 100_000
    assert_matches(family_of(row, "szm"), reference.emphases([zone[:2] for zone in found], values.size, "szm"))
    assert_matches(family_of(row, "dzm"), reference.emphases([zone[::2] for zone in found], values.size, "dzm"))
    assert_matches(family_of(row, "stat"), reference.statistics(values.ravel()))


def test_runs_longer_than_sixteen_bits_can_count():
    row = measure(np.ones((2, 70_000)), features="glrlm")
    crossing = (4 * 69_999 + 2) / 70_001  # each diagonal has runs of two, and a single pixel at each end
    assert row["glrlm_long_run_emphasis"] == pytest.approx((70_000**2 + 4 + 2 * crossing) / 4, rel=1e-12)


def test_one_zone_has_no_spread():
    row = measure(np.full((30, 40, 50), 1e6 + 0.5))
    assert row["glszm_large_zone_emphasis"] == 60_000**2 and row["gldzm_large_distance_emphasis"] == 1
    assert row["ngtdm_coarseness"] == 1e6
    assert (row[[name for name in row.index if "size_variance" in name or "level_variance" in name]] == 0).all()
    assert row["statistics_variance"] == row["statistics_skewness"] == row["histogram_entropy"] == 0


@pytest.mark.parametrize("shape", [(8, 12, 14), (40, 50)])
@pytest.mark.parametrize("aggregate", ["2d-slice-merged", "3d-averaged"])
def test_each_region_gets_exactly_the_row_of_its_own_mask(shape, aggregate):
    values = textured_volume(shape)
    ids = np.digitize(textured_volume(shape, 1), [-200, -100, 0, 50, 300])
    ids.flat[0] = 9
    options = {"aggregate": aggregate, "bin_width": 25}
    table = tk.extract([values.astype(np.float32)], "radiomics", regions=[ids], volume=len(shape) == 3, **options)
    assert len(table) > 4
    for (_, number), row in table.iterrows():
        assert_array_equal(row, measure(values, ids == number, **options))


def test_each_family_alone_gives_its_columns_of_the_whole_set():
    values = textured_volume((5, 9, 9))
    everything = measure(values, aggregate="2d-averaged")
    sizes = {
        "statistics": 19,
        "histogram": 23,
        "glcm": 27,
        "glrlm": 16,
        "glszm": 16,
        "gldzm": 16,
        "ngtdm": 5,
        "ngldm": 17,
    }
    for family, size in sizes.items():
        row = measure(values, features=family, aggregate="2d-averaged")
        assert len(row) == size
        assert_array_equal(row, everything[row.index])
    assert len(everything) == everything.index.nunique() == sum(sizes.values())


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_the_glcm_set_agrees_with_haralick(aggregate):
    values = textured_volume((5, 30, 30)).astype(np.float32)
    row = measure(values, features="glcm", levels=6, aggregate=aggregate, distances=[2])
    expected = tk.haralick(values, features=glcm.NAMES, levels=6, aggregate=aggregate, distances=[2], volume=True)
    assert_allclose(row, np.ravel(list(expected.values())), rtol=1e-9)


def test_turning_or_mirroring_a_volume_changes_nothing():
    values = textured_volume((6, 9, 11))
    mask = textured_volume(values.shape, 1) > -100
    turned = (array[::-1].transpose(2, 0, 1) for array in (values, mask))
    assert_allclose(measure(*turned, levels=8), measure(values, mask, levels=8), rtol=1e-9)


def test_the_order_in_which_a_file_stores_its_axes_changes_nothing(tmp_path):
    values = textured_volume((9, 12, 14)).astype(np.int16)
    mask = (textured_volume(values.shape, 1) > -100).astype(np.uint8)
    rows = []
    for orientation in ([[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]):
        paths = [tmp_path / f"{name}_{len(rows)}.nii" for name in ("scan", "outline")]
        for path, array in zip(paths, (values, mask), strict=True):
            nibabel.Nifti1Image(array, np.diag([3, 0.977, 0.977, 1])).as_reoriented(np.array(orientation)).to_filename(
                path
            )
        rows.append(tk.extract(paths[0], masks=paths[1], spacing=2, bin_width=25).iloc[0])
    assert len(rows[0]) == 139
    assert_allclose(*rows, rtol=1e-9)


def test_dicom_with_its_structure_set_gives_the_values_of_nifti(data):
    options = {"spacing": 2, "keep_range": (-1000, 400), "bin_width": 25}
    nifti = tk.extract(data / "ibsi/ct/image.nii.gz", masks=data / "ibsi/ct/mask.nii.gz", **options)
    dicom = tk.extract(data / "ibsi/ct/dicom", masks=data / "ibsi/ct/structures.dcm", volume=True, **options)
    assert_allclose(dicom, nifti, rtol=1e-9)


def test_each_channel_is_measured_alone():
    bands = textured_volume((2, 12, 12)).astype(np.float32)
    table = tk.extract([bands], "radiomics", channel_axis=0)
    for number, band in enumerate(bands, 1):
        assert_array_equal(table.filter(like=f"@band={number}").iloc[0], measure(band))


@pytest.mark.parametrize(
    ("options", "least", "greatest"),
    [
        ({}, 1, 5),  # from -50
        ({"keep_range": (-110, 49)}, 4, 6),
        ({"value_range": (-110, 1000)}, 4, 7),
        ({"value_range": (0, 30)}, 1, 2),
    ],
)
def test_where_the_bins_start(options, least, greatest):
    row = measure([[-26, -25], [24, 50]], features="histogram", bin_width=25, **options)
    assert (row["histogram_minimum"], row["histogram_maximum"]) == (least, greatest)


def test_a_decimal_on_a_bins_edge_stays_in_the_upper_bin():
    row = measure(np.arange(3, 33).reshape(5, 6) / 10, features="histogram", bin_width=0.1, keep_range=(0.3, 3.2))
    assert row["histogram_maximum"] == 30 and row["histogram_uniformity"] == pytest.approx(1 / 30)


def test_outliers_are_judged_after_the_range():
    values = np.array([[1000, 30, *[9, 11] * 10]] * 2)
    assert measure(values, features="statistics", drop_outliers=3)["statistics_maximum"] == 30
    assert measure(values, features="statistics", drop_outliers=3, keep_range=(0, 99))["statistics_maximum"] == 11


def test_a_region_outside_the_range_is_empty_and_leaves_the_others():
    values = np.repeat(np.float32([[1, 2, 50, 60]]), 3, axis=0)
    options = {"keep_range": (0, 9), "drop_outliers": 3, "bin_width": 1}
    table = tk.extract([values], "radiomics", regions=[1 + (values > 9)], **options)
    assert table.iloc[0].notna().all()
    assert table.iloc[1].dropna().tolist() == [0]  # its count of pixels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_range": (5000, 6000)}, "keep_range 5000,6000 leaves no voxel: the values run from 0 to 999"),
        ({"bin_width": 0.01}, "99,901 levels"),
        ({"bin_width": 1e-320}, "larger bin_width"),
        ({"bin_width": 5, "levels": 8}, "only one"),
        ({"bin_width": 0}, "above 0"),
        ({"names": "ibsi", "distances": [1, 2]}, "distance of 1"),
        ({"spacing": 2}, "voxel_size"),
        ({"spacing": 0.01, "voxel_size": 1}, "1,000,000,000 voxels"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(tk.InputError, match=message):
        measure(np.arange(1000).reshape(10, 10, 10), **options)


@pytest.mark.parametrize(
    ("options", "noticed"),
    [
        ({}, True),
        ({"spacing": 2}, False),
        ({"aggregate": "2d-averaged"}, False),
        ({"features": "statistics"}, False),
        ({"voxel_size": (1, 1, 1.1)}, False),
    ],
)
def test_voxels_far_from_cubes_get_a_notice(options, noticed, caplog):
    with caplog.at_level(logging.INFO, "texturekit"):
        measure(textured_volume((4, 8, 8)), **{"voxel_size": (1, 1, 3), **options})
    assert ("--spacing" in caplog.text) == noticed


@pytest.mark.parametrize("names", ["readable", "ibsi"])
def test_a_saved_model_of_volumes_measures_as_in_training(names, tmp_path):
    noise = np.random.default_rng(0).normal(0, 300, (24, 10, 10, 10))
    labels = np.arange(24) % 2
    volumes = [
        ndimage.gaussian_filter(each, 0.5 + label).astype(np.float32) for each, label in zip(noise, labels, strict=True)
    ]
    model = tk.TextureClassifier(volume=True, bin_width=20, keep_range=(-400, 400), names=names)
    model.fit(volumes[:16], labels[:16]).save(tmp_path / "model.tkm")
    loaded = tk.load_model(tmp_path / "model.tkm")
    assert_array_equal(loaded.predict(volumes[16:]), labels[16:])
    assert_allclose(loaded.predict_proba(volumes[16:]), model.predict_proba(volumes[16:]), atol=1e-6)


def test_statistics_tell_apart_height_maps_that_differ_only_in_roughness():
    labels = np.arange(60) % 2
    heights = [textured_volume((32, 32), seed).astype(np.float32) * (1 + label) for seed, label in enumerate(labels)]

    def accuracy(features):
        model = tk.TextureClassifier(features).fit(heights[:30], labels[:30])
        return model.score(heights[30:], labels[30:])

    assert accuracy("multiscale") < 0.75
    assert accuracy("multiscale,statistics") > 0.95


def test_reading_only_the_box_of_a_lesion_changes_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    scan = np.where(rng.random((12, 30, 30)) < 0.95, rng.normal(size=(12, 30, 30)), np.nan).astype(np.float32)
    mask = np.pad(rng.random((4, 6, 5)) < 0.7, [(0, 8), (11, 13), (20, 5)])
    whole = tk.extract([scan], "radiomics,shape,peaks", masks=[mask], volume=True)
    monkeypatch.setattr("texturekit.dataset.running.measuring._LEAST_SCAN", 0)
    monkeypatch.setattr("texturekit.dataset.running.measuring.load_image", None)
    assert tk.extract([scan], "radiomics,shape,peaks", masks=[mask], volume=True).equals(whole)
