"""The sets `shape`, `peaks` and `ivh`."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import marching_cubes, mesh_surface_area, regionprops

import texturekit as tk
from reference import shape as reference
from texturekit.features.names import settings_for_columns
from texturekit.features.shape import spatial

IBSI_SETTINGS = {
    "digital_phantom": "",
    "config_A": "--keep-range -500,400",
    "config_B": "--spacing 2,2 --keep-range -500,400",
    "config_C": "--spacing 2 --keep-range -1000,400 --ivh-bins width:2.5",
    "config_D": "--spacing 2 --drop-outliers 3",
    "config_E": "--spacing 2 --interpolation cubic --keep-range -1000,400 --drop-outliers 3 --ivh-bins count:1000",
}


def measure(features, mask, values=None, spacing=None, **options):
    values = np.float32(np.ones(mask.shape) if values is None else values)
    size = None if spacing is None else tuple(spacing[::-1])
    table = tk.extract([values], features, masks=[mask], volume=mask.ndim == 3, voxel_size=size, **options)
    return table.iloc[0].rename(lambda name: name.split("@")[0].split("_", 1)[1])


def random_masks(axes, count, longest=14):
    """Specks, blobs and blocks, some of them one voxel thick. Each comes with a voxel size and a generator."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        field = ndimage.gaussian_filter(rng.random(rng.integers(2, longest, axes)), rng.choice([0, 1, 2]))
        mask = field >= np.quantile(field, rng.choice([0, 0.3, 0.7, 0.95]))
        yield mask, rng.uniform(0.5, 3, axes), rng


@pytest.mark.parametrize("setting", IBSI_SETTINGS)
def test_every_ibsi_reference_value_through_the_command(setting, data, cli):
    with open(data / "ibsi/shape_reference.csv") as file:
        everything = list(csv.DictReader(file))
    assert len(everything) == 198 and {row["setting"] for row in everything} == set(IBSI_SETTINGS)
    expected = [row for row in everything if row["setting"] == setting]
    image, mask = ("phantom", "mask") if setting == "digital_phantom" else ("ct/image", "ct/mask")
    inputs = [data / f"ibsi/{image}.nii.gz", "--mask", data / f"ibsi/{mask}.nii.gz", "--features", "shape,peaks,ivh"]
    assert cli("extract", *inputs, *IBSI_SETTINGS[setting].split(), "--names", "ibsi", "-o", "t.csv")[0] == 0
    with open("t.csv") as file:
        found = next(csv.DictReader(file))
    assert found.keys() - {"path"} == {row["tag"] for row in expected}
    wrong = []
    for row in expected:
        value, tolerance = float(found[row["tag"]]), float(row["tolerance"])
        if not abs((value if tolerance else float(f"{value:.3g}")) - float(row["value"])) <= tolerance:
            wrong.append((row["tag"], value, row["value"]))
    assert not wrong


def test_the_hull_and_the_axes_match_qhull_and_numpy():
    for mask, spacing, _ in random_masks(3, 100):
        row = measure("geometry", mask, spacing=spacing)
        centres = np.argwhere(mask)
        hull = ConvexHull((centres[:, None] + np.vstack([np.eye(3), -np.eye(3)]) / 2).reshape(-1, 3) * spacing)
        assert row["volume"] / row["hull_volume_density"] == pytest.approx(hull.volume)
        assert row["surface_area"] / row["hull_area_density"] == pytest.approx(hull.area)
        assert row["maximum_diameter"] == pytest.approx(pdist(hull.points[hull.vertices]).max())
        assert row["voxel_volume"] == pytest.approx(mask.sum() * spacing.prod())
        if len(centres) > 1:
            axes = row[["least_axis_length", "minor_axis_length", "major_axis_length"]]
            assert_allclose((axes / 4) ** 2, np.linalg.eigvalsh(np.cov((centres * spacing).T)), atol=1e-9)


def test_the_mesh_matches_classic_marching_cubes_on_an_ellipsoid():
    z, y, x = np.ogrid[-12:13, -12:13, -12:13]
    mask = (z / 6.3) ** 2 + (y / 8.7) ** 2 + (x / 11.2) ** 2 < 1
    vertices, faces, *_ = marching_cubes(mask, 0.5, spacing=(3, 1, 0.5), method="lorensen")
    row = measure("geometry", mask, spacing=(3, 1, 0.5))
    assert row["surface_area"] == pytest.approx(mesh_surface_area(vertices, faces), rel=1e-4)
    assert row["volume"] == pytest.approx(abs(np.linalg.det(vertices[faces]).sum()) / 6, rel=1e-4)


def test_the_mesh_does_not_depend_on_the_order_or_direction_of_the_axes():
    for mask, _, rng in random_masks(3, 40):
        turned = np.flip(mask, rng.integers(3)).transpose(rng.permutation(3))
        assert_allclose(measure("geometry", turned), measure("geometry", mask), rtol=1e-9, atol=1e-6)


def test_a_voxel_a_line_and_a_sheet_have_what_is_defined():
    mask = np.zeros((5, 6, 7), bool)
    mask[0, 0, 0] = True
    row = measure("geometry", mask)
    assert_allclose(row[["volume", "surface_area", "maximum_diameter", "major_axis_length"]], [1 / 6, 3**0.5, 1, 0])
    ellipsoid = {"ellipsoid_volume_density", "ellipsoid_area_density"}
    assert set(row.index[row.isna()]) == ellipsoid | {"elongation", "flatness"}
    assert measure("spatial", mask).isna().tolist() == [False, False, True, True]
    for part, zeros in (((0, 0), ["elongation", "flatness"]), (0, ["flatness"])):
        mask[part] = True
        row = measure("geometry", mask)
        assert set(row.index[row.isna()]) == ellipsoid and not row[zeros].any()


def test_outlines_match_scikit_image():
    same = "area", "extent", "solidity", "euler_number"
    for mask, spacing, _ in random_masks(2, 100, longest=30):
        row = measure("outline", mask)
        (region,) = regionprops(mask.astype(int))
        assert_allclose(row[list(same)], [region[name] for name in same])
        assert row["perimeter"] == pytest.approx(region.perimeter_crofton)
        assert row["maximum_feret_diameter"] == pytest.approx(region.feret_diameter_max, abs=0.5)
        row = measure("outline", mask, spacing=spacing)
        (region,) = regionprops(mask.astype(int), spacing=spacing)
        lengths = region.equivalent_diameter_area, region.axis_major_length, region.axis_minor_length
        assert_allclose(row[["equivalent_diameter", "major_axis_length", "minor_axis_length"]], lengths, atol=1e-5)
        if mask.sum() > 1:
            assert row["eccentricity"] == pytest.approx(region.eccentricity, abs=1e-6)


@pytest.mark.parametrize("spacing", [(0.1, 0.1), (0.3, 0.1), (0.1, 0.2)])
def test_a_disc_and_a_turned_rectangle_in_the_files_unit(spacing):
    y, x = np.meshgrid(np.arange(-25, 25, spacing[0]), np.arange(-25, 25, spacing[1]), indexing="ij")
    disc = measure("outline", np.hypot(y, x) < 20, spacing=spacing)
    names = ["area", "perimeter", "circularity", "solidity", "maximum_feret_diameter", "minimum_feret_diameter"]
    assert_allclose(disc[names], [400 * np.pi, 40 * np.pi, 1, 1, 40, 40], rtol=0.01)
    rectangle = measure("outline", (abs(0.6 * y + 0.8 * x) < 20) & (abs(0.8 * y - 0.6 * x) < 7.5), spacing=spacing)
    assert_allclose(rectangle[names[-2:]], [np.hypot(40, 15), 15], rtol=0.02)


@pytest.mark.parametrize("axis", range(3))
def test_a_mask_in_one_plane_of_a_volume_has_its_flat_outline(axis):
    flat = np.hypot(*np.ogrid[-5:6, -7:8]) < 5
    volume = np.stack([flat & False, flat, flat & False], axis)
    expected = measure("outline", flat, spacing=(1, 2))
    assert_allclose(measure("outline", volume, spacing=np.insert([1, 2], axis, 5)), expected)


def test_a_volumes_outline_is_that_of_its_largest_slice():
    ball = np.linalg.norm(np.indices((9, 9, 9)) - 4, axis=0) < 4.2
    assert_allclose(measure("outline", ball), measure("outline", ball[4]))


def test_regions_have_one_shape_for_all_channels():
    labels = np.zeros((20, 20), int)
    labels[:4, :10] = 1
    labels[10:, 19] = 2
    image = np.random.default_rng(0).random((20, 20, 5), np.float32)
    table = tk.extract([image], "shape", regions=[labels], channel_axis=2, voxel_size=0.5)
    assert table["outline_area"].tolist() == [10, 2.5]
    assert table["outline_minimum_feret_diameter"].tolist() == [2, 0.5]
    assert table.filter(like="spatial_moran_i").shape == (2, 5)


@pytest.mark.parametrize("pairs_a_point", [0, np.inf], ids=["transforms", "pairs"])
@pytest.mark.parametrize("axes", [2, 3])
def test_autocorrelation_matches_its_reference(axes, pairs_a_point, monkeypatch):
    monkeypatch.setattr(spatial, "_PAIRS_A_POINT", pairs_a_point)
    for mask, spacing, rng in random_masks(axes, 40, longest=9):
        values = (5000 + 100 * rng.random(mask.shape).cumsum(0)).astype(np.float32).astype(float)
        if mask.sum() > 1:
            row = measure("spatial", mask, values, spacing)
            assert_allclose(row[["moran_i", "geary_c"]], reference.autocorrelation(values, mask, spacing), atol=2e-6)


@pytest.mark.parametrize("axes", [2, 3])
def test_peaks_take_in_the_data_outside_the_mask(axes):
    for mask, spacing, rng in random_masks(axes, 30, longest=7):
        mask = np.pad(mask, rng.integers(0, 5, (axes, 2)))
        values = np.where(mask | (rng.random(mask.shape) < 0.9), rng.integers(0, 9, mask.shape), np.nan)
        assert_allclose(measure("peaks", mask, values, spacing), reference.peaks(values, mask, spacing))


def test_the_intensity_volume_histogram_matches_its_reference():
    for mask, _, rng in random_masks(3, 30):
        values = rng.integers(-20, 21, mask.shape)
        whole = measure("ivh", mask, values, keep_range=(-20, 30))
        assert_allclose(whole[:4], reference.ivh(values[mask], np.arange(-20, 31)))
        binned = measure("ivh", mask, values, keep_range=(-20, 32), ivh_bins="width:4")
        assert_allclose(binned[:4], reference.ivh(values[mask] // 4 * 4 + 2, np.arange(-18, 32, 4)))


def test_fractions_keep_their_unit_in_the_intensity_volume_histogram():
    row = measure("ivh", np.ones((10, 10), bool), np.arange(100).reshape(10, 10) / 64)
    assert row[:4].tolist() == [0.9, 0.1, 89 / 64, 9 / 64]


@pytest.mark.parametrize("bins", [5, "count:1", "count:2.5", "width:0", "width:nan", "size:3"])
def test_bad_bins_are_refused(bins):
    with pytest.raises(tk.InputError, match="ivh_bins must be like"):
        measure("ivh", np.ones((4, 4), bool), ivh_bins=bins)


def test_the_columns_say_how_they_were_made():
    volume = np.random.default_rng(0).random((6, 6, 6), np.float32)
    options = {"keep_range": (0.1, 1), "ivh_bins": "width:0.05", "spacing": 2, "voxel_size": 1, "volume": True}
    names = list(tk.extract([volume], "shape,peaks,ivh", masks=[volume > 0.2], **options).columns)
    assert list(settings_for_columns(names).names) == names


def test_a_flat_region_has_no_columns_of_a_volume():
    image = np.arange(81.0).reshape(9, 9)
    table = tk.extract([np.ma.masked_greater(image, 40)], features="shape")
    assert table["outline_area@lengths=pixels"].tolist() == [41]
    assert not table.columns.str.startswith("geometry").any()
    with pytest.raises(tk.InputError, match="use the set outline"):
        tk.extract([np.ma.masked_greater(image, 40)], features="geometry")


def test_an_image_with_no_mask_has_no_shape():
    with pytest.raises(tk.InputError, match="no mask"):
        tk.extract([np.arange(81.0).reshape(9, 9)], features="shape")


def test_a_table_with_ibsis_names_is_not_measured_again(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(12):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        np.save(tmp_path / "ab"[number % 2] / f"{number}.npy", rng.normal(size=(16, 16)))
    table = tk.extract(tmp_path, features="statistics,glrlm", names="ibsi")
    assert tk.evaluate(table).n_features == table.columns.str.match("stat_|rlm_").sum()


def test_a_model_from_a_table_keeps_the_unit_of_its_lengths():
    images = [np.ma.masked_greater(np.arange(81.0).reshape(9, 9), count) for count in range(20, 70, 5)]
    in_units = tk.extract(images, features="outline", voxel_size=0.5).filter(like="outline")
    model = tk.TextureClassifier().fit(in_units, ["small"] * 5 + ["large"] * 5)
    with pytest.raises(tk.InputError, match="no voxel size"):
        model.predict(images)
    with pytest.raises(tk.InputError, match="outline_area"):
        model.predict(tk.extract(images, features="outline"))
