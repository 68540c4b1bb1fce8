"""The filter stage: IBSI's values, margins of real pixels, columns' names, and models."""

import csv

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

import texturekit as tk
from texturekit.dataset.running import measuring
from texturekit.features import filtering
from texturekit.features.names import settings_for_columns
from texturekit.features.settings import Settings
from texturekit.maps import tiles

LOG = "log:sigma=1.5"
FLAT_FILTERS = [
    "mean:size=5,padding=zero",
    LOG,
    "log:sigma=1,padding=periodic",
    "laws:kernels=L5E5,invariant,energy=2,padding=periodic",
    "gabor:sigma=1.5,wavelength=3,step=45,padding=nearest",
    "wavelet:name=db2,level=2,band=LH",
    "simoncelli:level=1,padding=periodic",
]
# IBSI 2's tests 1 to 9, slice by slice (A) and in the volume (B).
IBSI_FILTERS = {
    "A": [
        "original",
        "mean:size=5,planar",
        "log:sigma=1.5,planar",
        "laws:kernels=L5E5,invariant,energy=7,planar",
        "gabor:sigma=5,wavelength=2,gamma=1.5,step=22.5",
        "wavelet:name=db3,band=LH,invariant,planar",
        "wavelet:name=db3,level=2,band=HH,invariant,planar",
        "simoncelli:level=1,padding=periodic,planar",
        "simoncelli:level=2,padding=periodic,planar",
    ],
    "B": [
        "original",
        "mean:size=5",
        "log:sigma=1.5",
        "laws:kernels=L5E5E5,invariant,energy=7",
        "gabor:sigma=5,wavelength=2,gamma=1.5,step=22.5,planes",
        "wavelet:name=db3,band=LLH,invariant",
        "wavelet:name=db3,level=2,band=HHH,invariant",
        "simoncelli:level=1,padding=periodic",
        "simoncelli:level=2,padding=periodic",
    ],
}


def noise(shape=(40, 48), seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def labels_in(shape=(40, 48)):
    """One region in a corner, one in the middle and one at the far edge."""
    labels = np.zeros(shape, int)
    labels[:6, :7] = 1
    labels[17:24, 20:29] = 2
    labels[19, 22] = 0
    labels[-6:, 30:39] = 3
    return labels


def assert_same_features(table, expected):
    """Gabor's and Simoncelli's filters work in float32, whose rounding depends on the box."""
    tolerance = np.where(table.columns.str.contains("gabor|simoncelli"), 1e-4, 1e-6)
    assert table.shape == expected.shape
    assert np.isclose(table.to_numpy(), np.asarray(expected), rtol=tolerance, atol=tolerance, equal_nan=True).all()


class OnDisk(measuring.Raster):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.on_disk = True


def two_textures(count=6):
    rough = [noise((32, 32), seed) for seed in range(2 * count)]
    smooth = [ndimage.uniform_filter(each, 3) for each in rough[count:]]
    return rough[:count] + smooth, ["rough"] * count + ["smooth"] * count


@pytest.mark.parametrize("configuration", "AB")
def test_ibsi_reference_values(data, configuration):
    options = {"spacing": 1, "interpolation": "cubic"} if configuration == "B" else {}
    filters = IBSI_FILTERS[configuration]
    scan, mask = (str(data / f"ibsi/ct/{name}.nii.gz") for name in ("image", "mask"))
    table = tk.extract(
        [scan], "statistics", masks=[mask], filters=filters, keep_range=(-1000, 400), names="ibsi", **options
    )
    tags = list(table.columns[: table.shape[1] // len(filters)])
    values = table.to_numpy().reshape(len(filters), -1)
    with open(data / "ibsi/filters/reference.csv") as file:
        references = list(csv.DictReader(file))
    assert len(references) == 323
    wrong = []
    for each in references:
        test, _, kind = each["setting"].partition(".")
        value = values[int(test) - 1, tags.index(each["tag"])]
        if kind == configuration and not abs(value - float(each["value"])) <= float(each["tolerance"]):
            wrong.append((each["setting"], each["tag"], each["value"], each["tolerance"], value))
    assert not wrong


@pytest.mark.parametrize("cut", [{"masks": [labels_in() == 1]}, {"regions": [labels_in()]}, {"tile": 16}], ids=list)
@pytest.mark.parametrize("most_waiting", [2**23, 1])
def test_a_part_equals_that_part_of_the_whole_response(cut, most_waiting, monkeypatch):
    monkeypatch.setattr(filtering, "_MOST_WAITING", most_waiting)
    image = noise()
    together = tk.extract([image], "statistics", filters=FLAT_FILTERS, **cut)
    apart = [tk.extract([np.asarray(tk.filter_image(image, spec))], "statistics", **cut) for spec in FLAT_FILTERS]
    assert_same_features(together, np.hstack(apart))


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_margins_are_resampled_like_the_whole_image(interpolation):
    image = noise((96, 96)) / 7
    options = {"voxel_size": 1, "spacing": 0.5, "interpolation": interpolation, "filters": FLAT_FILTERS}
    mask = np.zeros(image.shape, bool)
    mask[40:48, 88:] = True
    tiled = tk.extract([image], "statistics", tile=16, **options)
    part = tk.extract([image], "statistics", masks=[mask], **options)
    assert_same_features(part, tiled.loc[[(0, "y80_x176")]])


@pytest.mark.parametrize("options", [{}, {"normalise": True}, {"voxel_size": 1, "spacing": 0.8}])
@pytest.mark.parametrize("cut", [{"tile": 16}, {"regions": [labels_in()]}, {"masks": [labels_in() == 2]}], ids=list)
def test_a_file_that_is_read_in_boxes_gives_the_same(tmp_path, monkeypatch, cut, options):
    image = noise((40, 48, 3))
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(16, 16))
    held = tk.extract([image], "statistics", filters=FLAT_FILTERS, **cut, **options)
    monkeypatch.setattr(measuring, "_MOST_HELD", 0)
    monkeypatch.setattr(measuring, "Raster", OnDisk)
    monkeypatch.setattr(measuring, "Cutter", None)
    in_boxes = tk.extract([str(tmp_path / "a.tif")], "statistics", filters=FLAT_FILTERS, **cut, **options)
    assert_same_features(in_boxes, held)


def test_a_pixel_without_data_is_seen_as_the_nearest_that_has_some():
    image = noise().astype(float)
    image[:, 30:] = np.nan
    measured = tk.extract([image], "statistics", filters=LOG)
    np.testing.assert_allclose(
        measured,
        tk.extract([np.pad(image[:, :30], ((0, 0), (0, 18)), "edge")], "statistics", masks=[image >= 0], filters=LOG),
    )


def test_resegmentation_looks_at_the_unfiltered_values():
    image = noise()
    options = {"features": "statistics,histogram,glcm", "filters": LOG, "bin_width": 2}
    kept = tk.extract([image], keep_range=(50, 200), **options)
    np.testing.assert_allclose(kept, tk.extract([image], masks=[(image >= 50) & (image <= 200)], **options))
    near = np.abs(image - image.mean()) <= image.std()
    np.testing.assert_allclose(
        tk.extract([image], drop_outliers=1, **options), tk.extract([image], masks=[near], **options)
    )


def test_each_band_is_filtered_and_colour_becomes_luma():
    image = noise((40, 48, 3))
    bands = tk.extract([image], "statistics", filters=LOG, band=[1, 3])
    singly = [tk.extract([image[..., band]], "statistics", filters=LOG) for band in (0, 2)]
    np.testing.assert_allclose(bands, np.hstack(singly))
    colour = tk.extract([image], filters=["original", LOG])
    plain = tk.extract([image])
    pd.testing.assert_frame_equal(colour[plain.columns], plain)
    luma = tk.extract([image @ [0.299, 0.587, 0.114]], filters=LOG)
    assert luma.shape[1] == sum(not column.colour for column in Settings.of().columns)
    np.testing.assert_allclose(colour[luma.columns], luma, rtol=1e-4, atol=1e-5)


def test_normalise_standardises_the_whole_image_and_not_the_mask():
    image, mask = noise(), labels_in() == 2
    options = {"features": "statistics", "masks": [mask], "filters": ["original", LOG], "voxel_size": 1, "spacing": 0.7}
    expected = tk.extract([(image - image.mean()) / image.std()], **options)
    np.testing.assert_allclose(tk.extract([3.0 * image + 100], normalise=True, **options), expected, atol=1e-9)
    assert tk.extract([np.full((8, 8), 0.1)], "statistics", normalise=True).iloc[0, 0] == 0


@pytest.mark.parametrize("features", ["haralick", "glcm,statistics", "statistics,shape"])
@pytest.mark.parametrize("filters", [[LOG], ["wavelet:name=haar", "original"], ["original", *FLAT_FILTERS]])
def test_names_parse_back(features, filters):
    names = tuple(
        tk.extract([np.ma.masked_equal(noise(), noise().max())], features, filters=filters, normalise=True).columns
    )
    assert len(set(names)) == len(names)
    assert set(settings_for_columns(names).names) == set(names)


def test_names_give_the_filter():
    def names(filters, **options):
        return list(tk.extract([noise()], "statistics", filters=filters, **options).columns)

    assert names("original") == names([]) == names(None)
    assert names([LOG, "log:truncate=4,sigma=1.50"]) == names(LOG)
    assert names(LOG, voxel_size=1)[0] == "statistics_mean@filter=log_sigma-1.5"
    assert names(LOG)[0] == "statistics_mean@filter=log_sigma-1.5@lengths=pixels"
    assert names(LOG, names="ibsi")[0] == "stat_mean"
    assert names(["original", LOG], names="ibsi")[::18] == ["stat_mean", "stat_mean@filter=log_sigma-1.5"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"filters": "lag:sigma=1"}, "did you mean log"),
        ({"filters": "log:sigma=500"}, "limit"),
        ({"filters": "laws:kernels=L5E5E5"}, "names 3 axes"),
        ({"filters": LOG, "spacing": 1}, "voxel_size"),
        ({"filters": LOG, "features": "deep"}, "the set deep"),
        ({"filters": LOG, "features": "outline"}, "no effect"),
        ({"filters": ["original", LOG], "features": "glcm", "value_range": (0, 255)}, "value_range"),
        ({"normalise": "no"}, "True or False"),
    ],
)
def test_a_job_that_cannot_work_stops(options, words):
    with pytest.raises(tk.InputError, match=words):
        tk.extract([noise(), noise()], on_failure=pytest.fail, **options)


def test_images_with_and_without_a_voxel_size_are_never_mixed(tmp_path):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", noise(), imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    tifffile.imwrite(tmp_path / "c.tif", noise())
    with pytest.raises(tk.InputError, match=r"c\.tif: it has no voxel size"):
        tk.extract(str(tmp_path), "statistics", filters=LOG)
    assert len(tk.extract(str(tmp_path), "statistics", filters="mean:size=3")) == 3


@pytest.mark.parametrize("filters", [FLAT_FILTERS[:2], FLAT_FILTERS[2:3]])
def test_a_map_of_strips_equals_the_map_of_the_whole_response(filters, monkeypatch):
    monkeypatch.setattr(tiles, "_LEAST_STRIP_PIXELS", 1)
    monkeypatch.setattr(tiles, "_STRIP_VALUES", 1)
    image = noise() / 3
    image[10:25, 5:15] = np.nan
    options = {"window": 5, "features": "contrast", "mask": labels_in() != 2}
    maps = tk.texture_map(image, filters=filters, normalise=True, **options)
    standard = (image - np.nanmean(image)) / np.nanstd(image)
    for spec, (name, values) in zip(filters, maps.items(), strict=True):
        assert name.startswith(f"contrast@filter={spec[:3]}")
        np.testing.assert_allclose(values, tk.texture_map(tk.filter_image(standard, spec), **options)["contrast"])


def test_commands_take_a_folder_or_its_table_alike(cli, tmp_path):
    for number, (image, label) in enumerate(zip(*two_textures(), strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / "data" / label / f"{number}.tif", image)
    options = ("--features", "statistics", "--filter", "laws:kernels=L5E5,invariant", "--filter", LOG)
    assert cli("extract", "data", "-o", "plain.csv", *options)[0] == 0
    assert cli("extract", "data", "-o", "table.csv", *options, "--normalise")[0] == 0
    expected = tk.extract("data", "statistics", filters=options[3::2], normalise=True)
    np.testing.assert_allclose(pd.read_csv("table.csv")[expected.columns], expected, atol=1e-9)
    assert cli("train", "data", "-o", "folder.tkm", *options, "--normalise")[0] == 0
    assert cli("train", "table.csv", "-o", "table.tkm", *options, "--normalise")[0] == 0
    answers = [tk.load_model(name).predict_proba(list(expected.index)) for name in ("folder.tkm", "table.tkm")]
    np.testing.assert_allclose(*answers, atol=1e-4)
    status, _, errors = cli("extract", "data", "-o", "none.csv", "--filter", "log:sigma=100")
    assert status and len(errors) == 1 and "limit" in errors[0]


def test_a_saved_model_measures_as_it_learnt(tmp_path):
    images, labels = two_textures()
    options = {"features": "statistics", "filters": [LOG, "wavelet:name=haar"], "normalise": True}
    table = tk.extract(images, **options)
    expected = tk.TextureClassifier().fit(table, labels).predict_proba(table)
    for data, given in ((images, options), (table, {})):
        tk.TextureClassifier(**given).fit(data, labels).save(tmp_path / "model.tkm")
        model = tk.load_model(tmp_path / "model.tkm")
        assert model.normalise
        np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-4)
        with pytest.raises(tk.InputError, match="lengths are in pixels"):
            model.set_params(voxel_size=2).predict(images)


def test_a_model_that_normalises_ignores_gain_and_number_type():
    images, labels = two_textures()
    model = tk.TextureClassifier("multiscale,statistics", normalise=True).fit(images, labels)
    brighter = [image.astype(np.uint16) * 4 + 100 for image in images]
    np.testing.assert_allclose(model.predict_proba(brighter), model.predict_proba(images), atol=1e-4)


def test_peaks_see_the_response_around_the_region_and_shape_is_measured_once():
    image, regions = noise(), [labels_in()]
    table = tk.extract([image], "peaks,outline", regions=regions, filters=["mean:size=3", LOG])
    shape = tk.extract([image], "outline", regions=regions)
    peaks = [tk.extract([tk.filter_image(image, spec)], "peaks", regions=regions) for spec in ("mean:size=3", LOG)]
    np.testing.assert_allclose(table, np.hstack([shape, *peaks]))


def test_a_model_in_millimetres_refuses_an_image_without_a_voxel_size():
    images, labels = two_textures()
    model = tk.TextureClassifier().fit(tk.extract(images, "statistics", filters=LOG, voxel_size=0.5), labels)
    with pytest.raises(tk.InputError, match="no voxel size"):
        model.predict(images)
    assert list(model.set_params(voxel_size=0.5).predict(images)) == labels
