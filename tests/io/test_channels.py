"""Which bands are measured, and how a saved model finds them again."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import texturekit as tk
from texturekit.image.channels import GREY, RGB, ChannelRules, Channels
from texturekit.io.images.reading import Reading, as_bands
from texturekit.io.rasters import load_image
from writers import geotiff

BANDS = np.random.default_rng(0).integers(1, 255, (6, 20, 24), np.uint8)
LAST = np.moveaxis(BANDS, 0, -1)
STAINS = ("DAPI", "GFP", "RFP")


def ome(path, bands, names=None, **metadata):
    metadata = {"axes": "CYX", **({"Channel": {"Name": list(names)}} if names else {}), **metadata}
    tifffile.imwrite(path, bands, ome=True, photometric="minisblack", metadata=metadata)
    return path


def test_fluorescence_channels_are_not_blended(data):
    image = load_image(data / "ordinary/cells.ome.tif")
    assert image.channels == Channels("bands", (1, 2, 3), STAINS)
    assert_array_equal(np.moveaxis(image.pixels, -1, 0), tifffile.imread(data / "ordinary/cells.ome.tif"))


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda path: geotiff(path, BANDS[:3]), RGB),
        (lambda path: geotiff(path, BANDS[:3], photometric="minisblack"), RGB),
        (lambda path: geotiff(path, BANDS[:3], ("Red", "Green", "Blue")), RGB),
        (lambda path: geotiff(path, BANDS[:3], ("Band 1", "Band 2", "Band 3")), RGB),
        (lambda path: geotiff(path, BANDS[:3], ("B8", "B4", "B3")), Channels("bands", (1, 2, 3), ("B8", "B4", "B3"))),
        (lambda path: geotiff(path, BANDS[:2]), Channels("bands", (1, 2), ("", ""))),
        (lambda path: geotiff(path, BANDS[:4], photometric="rgb"), Channels("bands", (1, 2, 3, 4), ("",) * 4)),
        (lambda path: ome(path, BANDS[:3]), Channels("bands", (1, 2, 3), ("",) * 3)),
        (
            lambda path: tifffile.imwrite(path, BANDS[:3], imagej=True, metadata={"Labels": list(STAINS)}),
            Channels("bands", (1, 2, 3), STAINS),
        ),
    ],
)
def test_the_file_says_whether_bands_are_a_photograph(tmp_path, write, expected):
    write(tmp_path / "a.tif")
    image = load_image(tmp_path / "a.tif")
    assert image.channels == expected
    assert_array_equal(image.pixels, LAST[..., : len(expected.numbers) or 3])


def test_a_qptiff_names_its_stains(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as file:
        for name, band in zip(STAINS, BANDS, strict=False):
            text = f"<PerkinElmer-QPI-ImageDescription><Name>{name}</Name></PerkinElmer-QPI-ImageDescription>"
            file.write(band, software="PerkinElmer-QPI", description=text, metadata=None)
    assert_array_equal(tk.read_image(tmp_path / "a.qptiff", band="GFP"), BANDS[1])


def test_a_zeiss_stack_has_channels_and_a_voxel_size(tmp_path):
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    facts = {"MagicNumber": 0x0400494C, "StructureSize": info.nbytes, "DimensionTime": 1}
    facts |= {"DimensionX": 24, "DimensionY": 20, "DimensionZ": 2, "DimensionChannels": 3}
    facts |= {"VoxelSizeX": 2e-7, "VoxelSizeY": 2e-7, "VoxelSizeZ": 1e-6}
    for name, value in facts.items():
        info[name] = value
    volume = BANDS.reshape(2, 3, 20, 24)
    options = {"photometric": "minisblack", "planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.lsm") as file:
        for plane in volume:
            file.write(plane, extratags=[(34412, "B", info.nbytes, info.tobytes())], **options)
            file.write(plane[:, ::4, ::4], subfiletype=1, **options)
    image = load_image(tmp_path / "a.lsm")
    assert_array_equal(image.pixels, np.moveaxis(volume, 1, -1))
    assert image.grid.spacing == (1, 0.2, 0.2)


def test_bands_are_chosen_by_number_or_name(tmp_path):
    path = ome(tmp_path / "a.tif", BANDS[:3], STAINS)
    assert load_image(path, Reading(as_bands("gfp"))).channels == Channels("grey", (2,), ("GFP",))
    image = load_image(path, Reading(as_bands("RFP,1")))
    assert image.channels == Channels("bands", (3, 1), ("RFP", "DAPI"))
    assert_array_equal(image.pixels, LAST[..., [2, 0]])
    for band, message in (
        (7, "no band 7: it has 3"),
        ("Cy5", "no band Cy5.*DAPI"),
        ("1,DAPI", "twice"),
        (0, "least 1"),
    ):
        with pytest.raises(tk.InputError, match=message):
            tk.read_image(path, band=band)


def test_bands_after_alpha_keep_the_numbers_that_gdal_gives_them(tmp_path):
    bands = BANDS.copy()
    bands[3] = np.where(BANDS[3] > 50, 255, 0)
    path = geotiff(tmp_path / "a.tif", bands, photometric="rgb", alpha="yes")
    image = load_image(path)
    assert image.channels.numbers == (1, 2, 3, 5, 6)
    assert_array_equal(image.valid, bands[3] > 0)
    for band in (4, 5, 6):
        assert_array_equal(np.ma.getdata(tk.read_image(path, band=band)), bands[band - 1])


def test_near_infrared_that_gdal_tagged_as_alpha_is_data(tmp_path):
    bands = BANDS[:4].copy()
    bands[3, :8] = 0  # water
    image = load_image(geotiff(tmp_path / "a.tif", bands))
    assert image.channels.numbers == (1, 2, 3, 4)
    assert image.valid is None
    unplaced = load_image(geotiff(tmp_path / "b.tif", bands, crs=None, transform=None))
    assert unplaced.channels == RGB
    assert_array_equal(unplaced.valid, bands[3] > 0)


def test_nodata_counts_only_in_the_bands_that_are_used(tmp_path):
    bands = BANDS.copy()
    bands[4, :5] = 0
    path = geotiff(tmp_path / "a.tif", bands, nodata=0)
    assert load_image(path, Reading((1, 2))).valid is None
    assert_array_equal(load_image(path).valid, bands[4] > 0)


def test_a_volume_has_its_channels_last_and_its_voxel_size(tmp_path):
    sizes = {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 1500, "PhysicalSizeZUnit": "nm"}
    volume = BANDS.reshape(3, 2, 20, 24)
    image = load_image(ome(tmp_path / "a.tif", volume, STAINS[:2], axes="ZCYX", **sizes), Reading(voxel_size=(9, 9, 9)))
    assert_array_equal(image.pixels, np.moveaxis(volume, 1, -1))
    assert image.grid.spacing == (1.5, 0.25, 0.2)


def test_an_array_has_channels_only_where_the_caller_says_so():
    assert load_image(LAST[..., :4]).channels == RGB
    assert load_image(LAST[..., :4], Reading(channel_axis=-1)).channels.numbers == (1, 2, 3, 4)
    assert_array_equal(load_image(BANDS, Reading(channel_axis=0)).pixels, LAST)
    assert_array_equal(load_image(LAST, Reading(band=(5,))).pixels, BANDS[4])
    assert load_image(BANDS, Reading(volume=True, voxel_size=(1, 2, 3))).grid.spacing == (3, 2, 1)
    for reading, message in (
        (Reading(), "channel_axis.*volume=True"),
        (Reading(channel_axis=3), "channel_axis must be"),
        (Reading(volume=True, voxel_size=(1, 2)), "x, y and z"),
    ):
        with pytest.raises(tk.InputError, match=message):
            load_image(BANDS, reading)


def test_a_npy_file_is_refused_where_its_axes_are_in_doubt(tmp_path):
    np.save(tmp_path / "last.npy", LAST)
    np.save(tmp_path / "first.npy", BANDS[:3])
    assert load_image(tmp_path / "last.npy").channels.numbers == (1, 2, 3, 4, 5, 6)
    assert load_image(tmp_path / "last.npy", Reading(volume=True)).shape == LAST.shape
    assert_array_equal(load_image(tmp_path / "first.npy", Reading(channel_axis=0)).pixels, LAST[..., :3])
    with pytest.raises(tk.InputError, match="--volume or --channel-axis"):
        load_image(tmp_path / "first.npy")


def test_a_masked_array_hides_pixels_in_the_bands_that_are_used():
    hidden = np.zeros(BANDS.shape, bool)
    hidden[2, :4] = True
    array = np.ma.MaskedArray(BANDS, hidden)
    assert_array_equal(load_image(array, Reading(channel_axis=0)).valid, ~hidden[2])
    assert load_image(array, Reading(band=(1, 2), channel_axis=0)).valid is None


def test_a_model_finds_its_channels_by_name_or_else_by_number(tmp_path):
    like = Channels("bands", (1, 2, 3), STAINS)
    shuffled = ome(tmp_path / "a.tif", BANDS[[3, 2, 0, 1]], ("Cy5", "RFP", "DAPI", "GFP"))
    for item in (shuffled, ome(tmp_path / "b.tif", BANDS[:3]), LAST[..., :3]):
        image = load_image(item, Reading(like=like))
        assert image.channels == like
        assert_array_equal(image.pixels, LAST[..., :3])


def test_a_model_reads_a_band_that_looks_like_alpha_as_in_training(tmp_path):
    water = BANDS[:4] * np.array([1, 1, 1, 0], np.uint8)[:, None, None]
    image = load_image(geotiff(tmp_path / "a.tif", water), Reading(like=Channels("bands", (1, 2, 3, 4), ("",) * 4)))
    assert image.valid is None


@pytest.mark.parametrize(
    ("like", "name"),
    [
        (Channels("bands", (1, 2, 3), STAINS), "photograph.png"),
        (Channels("bands", (1, 2, 3), ("",) * 3), "photograph.png"),
        (Channels("bands", (1, 2), ("DAPI", "Cy5")), "stains.tif"),
        (Channels("bands", (1, 2, 3, 4), ("",) * 4), "stains.tif"),
        (RGB, "stains.tif"),
        (GREY, "stains.tif"),
    ],
)
def test_a_model_refuses_a_file_that_lacks_its_channels(tmp_path, like, name):
    Image.fromarray(LAST[..., :3].copy()).save(tmp_path / "photograph.png")
    ome(tmp_path / "stains.tif", BANDS[:3], STAINS)
    with pytest.raises(tk.InputError, match="the model"):
        load_image(tmp_path / name, Reading(like=like))


def test_rules_can_prefer_rgb_and_trust_the_alpha_tag(tmp_path):
    bands = BANDS[:4].copy()
    bands[3, :8] = 0
    for path, valid in (
        (ome(tmp_path / "a.tif", BANDS[:3], STAINS), None),
        (geotiff(tmp_path / "b.tif", bands), bands[3] > 0),
        (geotiff(tmp_path / "c.tif", bands, photometric="rgb"), None),
        (geotiff(tmp_path / "d.tif", bands, photometric="rgb", crs=None, transform=None), None),
    ):
        image = load_image(path, Reading(rules=ChannelRules(prefer_rgb=True, trust_alpha_tag=True)))
        assert image.channels == RGB
        assert_array_equal(image.pixels, LAST[..., :3])
        assert_array_equal(image.valid, valid)


def test_rules_can_leave_alpha_out_of_the_band_numbers(tmp_path):
    bands = np.arange(1, 7, dtype=np.uint8) * np.ones((8, 8, 1), np.uint8)
    tifffile.imwrite(tmp_path / "six.tif", bands, photometric="rgb", extrasamples=[2, 0, 0], planarconfig="contig")
    assert load_image(tmp_path / "six.tif", Reading((5,))).pixels[0, 0] == 5
    image = load_image(tmp_path / "six.tif", Reading((5,), rules=ChannelRules(skip_alpha_in_numbers=True)))
    assert (image.pixels[0, 0], image.channels.numbers) == (6, (5,))
