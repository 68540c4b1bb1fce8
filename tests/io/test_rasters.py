import pickle

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.enums import Resampling
from rasterio.transform import Affine

from texturekit import InputError
from texturekit.io.images import stored
from texturekit.io.images.files import Stack
from texturekit.io.images.gdal import corner_transform
from texturekit.io.images.reading import Reading
from texturekit.io.labels.masks import mask_reader
from texturekit.io.rasters import load_image, open_raster

PLACE = Affine(10, 0, 500_000, 0, -10, 4_000_000)
TILED = {"tile": (16, 32), "compression": "zlib"}
LAYOUTS = {
    "plain": ((70, 90), {}),
    "strips": ((70, 90), {"rowsperstrip": 8, "compression": "zlib"}),
    "tiles": ((70, 90, 3), TILED),
    "planar": ((3, 70, 90), {"photometric": "rgb", "planarconfig": "separate", **TILED}),
    "channels": ((5, 70, 90), {"ome": True, "metadata": {"axes": "CYX"}, **TILED}),
    "stack": ((6, 70, 90), {}),
    "compressed stack": ((6, 70, 90), {"rowsperstrip": 8, "compression": "zlib"}),
    "big-endian stack": ((6, 70, 90, 3), {"byteorder": ">"}),
    "planar stack": ((6, 3, 70, 90), {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"}),
    "ImageJ stack of one page": ((6, 2, 70, 90), {"imagej": True, "truncate": True, "metadata": {"axes": "ZCYX"}}),
    "plain channels of slices": ((2, 6, 70, 90), {"ome": True, "metadata": {"axes": "CZYX"}}),
    "tiled stack": ((6, 70, 90, 3), TILED),
    "slices of channels": ((6, 2, 70, 90), {"ome": True, "metadata": {"axes": "ZCYX"}, **TILED}),
    "channels of slices": ((2, 6, 70, 90), {"ome": True, "metadata": {"axes": "CZYX"}, **TILED}),
}


@pytest.fixture(params=[0, stored.SMALL_SAMPLES], ids=["on disk", "in memory"])
def any_size(request, monkeypatch):
    monkeypatch.setattr(stored, "SMALL_SAMPLES", request.param)


def noise(shape):
    return np.random.default_rng(0).integers(1, 256, shape, np.uint8)


def random_boxes(shape, count=8):
    rng = np.random.default_rng(1)
    return [tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False).tolist())) for n in shape) for _ in range(count)]


def valid(image):
    return np.ones(image.shape, bool) if image.valid is None else image.valid


def assert_boxes_are_crops(raster, whole, level=0):
    for box in random_boxes(whole.shape):
        part = pickle.loads(pickle.dumps(raster.reader(box, level)))()
        assert_array_equal(part.pixels, whole.crop(box).pixels)
        assert_array_equal(valid(part), valid(whole)[box])


def write_scene(path, pixels, **options):
    bands, height, width = pixels.shape
    profile = {"crs": "EPSG:32633", "transform": PLACE, "tiled": True, "blockxsize": 16, "blockysize": 16, **options}
    with rasterio.open(path, "w", "GTiff", width, height, bands, dtype=pixels.dtype, **profile) as file:
        file.write(pixels)
        file.build_overviews([2, 4], Resampling.nearest)
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_box_is_the_crop_of_the_whole_image(tmp_path, monkeypatch, layout):
    shape, options = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "a.tif", noise(shape), **options)
    whole = load_image(tmp_path / "a.tif")
    monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    mask = noise(whole.shape) > 60
    raster = open_raster(tmp_path / "a.tif", Reading(), mask, volumes=True)
    assert raster.on_disk
    assert raster.levels == [whole.shape]
    assert_boxes_are_crops(raster, whole.within(mask))


def save_pages(path, volume, **options):
    for plane in volume:
        tifffile.imwrite(path, plane, append=True, **options)


def save_slices(path, volume):
    path.mkdir()
    for number, plane in enumerate(volume):
        tifffile.imwrite(path / f"z{number}.tif", plane)


def save_nifti(path, volume):
    nibabel = pytest.importorskip("nibabel")
    nibabel.save(nibabel.Nifti1Image(volume.T, np.diag([1, 2, 3, 1])), path)


VOLUMES = {
    "big-endian.tif": lambda path, volume: tifffile.imwrite(
        path, volume, byteorder=">", imagej=True, metadata={"axes": "ZYX"}
    ),
    "pages.tif": save_pages,
    "bare pages.tif": lambda path, volume: save_pages(path, volume, metadata=None, compression="lzw"),
    "slices": save_slices,
    "a.npy": np.save,
    "big-endian.npy": lambda path, volume: np.save(path, volume.astype(">u2")),
    "a.nii": save_nifti,
}


@pytest.mark.parametrize("name", VOLUMES)
def test_a_large_volume_stays_on_disk_as_an_image_and_as_labels(tmp_path, monkeypatch, name):
    path = tmp_path / name
    volume = noise((6, 20, 30)).astype(np.uint16) % 3 * 300
    VOLUMES[name](path, volume)
    whole = load_image(path)
    assert_array_equal(whole.pixels, volume)
    monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    monkeypatch.setattr("texturekit.io.images.failures.MAX_PIXELS", volume.size - 1)
    monkeypatch.setattr("texturekit.image.tiling.STRIP_PIXELS", 1200)
    raster = open_raster(path, Reading(), volumes=True)
    assert raster.grid == whole.grid
    assert_boxes_are_crops(raster, whole)
    assert_array_equal(mask_reader(path, raster, 300)(np.s_[2:4, 0:20, 5:9]), volume[2:4, :, 5:9] == 300)


@pytest.mark.parametrize(("shape", "axis"), [((6, 20, 30, 3), None), ((5, 6, 20, 30), 0)])
def test_a_large_npy_volume_may_have_channels(tmp_path, any_size, shape, axis):
    np.save(tmp_path / "a.npy", noise(shape))
    reading = Reading(volume=True, channel_axis=axis)
    assert_boxes_are_crops(open_raster(tmp_path / "a.npy", reading, volumes=True), load_image(noise(shape), reading))


@pytest.mark.parametrize("name", ["big-endian.tif", "a.npy", "a.nii"])
def test_a_volume_that_is_cut_short_is_refused_when_opened(tmp_path, any_size, name):
    path = tmp_path / name
    VOLUMES[name](path, noise((6, 20, 30)))
    path.write_bytes(path.read_bytes()[:2500])
    with pytest.raises(InputError, match=r"cut short|damaged"):
        open_raster(path, Reading(), volumes=True)


def test_only_the_slices_in_a_box_are_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    volume = noise((6, 20, 30))
    save_slices(tmp_path / "a", [*volume, volume[0, :9]])
    raster = open_raster(tmp_path / "a", Reading(), volumes=True)
    assert_array_equal(raster.read((slice(0, 6),)).pixels, volume)
    with pytest.raises(InputError, match=r"z6\.tif: it differs from the first slice"):
        raster.read((slice(5, 7),))


def test_a_grey_volume_saved_as_rgb_is_one_channel_at_any_size(tmp_path, any_size):
    tifffile.imwrite(tmp_path / "a.tif", noise((6, 20, 30, 1)).repeat(3, axis=-1))
    assert load_image(Stack(("a", "b"), (tmp_path / "a.tif",) * 2)).pixels.shape == (6, 20, 30, 2)


def test_tiles_outside_the_box_are_not_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    pixels = noise((64, 96))
    tifffile.imwrite(tmp_path / "a.tif", pixels, **TILED)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff, open(tmp_path / "a.tif", "r+b") as file:
        file.seek(tiff.pages.first.dataoffsets[2])
        file.write(bytes(20))
    raster = open_raster(tmp_path / "a.tif", Reading())
    assert_array_equal(raster.read(np.s_[:, :64]).pixels, pixels[:, :64])
    with pytest.raises(InputError, match=r"a\.tif: it is damaged"):
        raster.read(np.s_[:, :65])


def test_the_levels_of_a_tiff_pyramid(tmp_path, any_size):
    pixels = noise((128, 192, 3))
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as tiff:
        tiff.write(pixels, subifds=1, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}, **TILED)
        tiff.write(pixels[::4, ::4], subfiletype=1, **TILED)
    mask = pixels[..., 0] > 99
    raster = open_raster(tmp_path / "a.tif", Reading(), mask)
    assert raster.levels == [(128, 192), (32, 48)]
    assert_boxes_are_crops(raster, load_image(pixels[::4, ::4]).within(mask[2::4, 2::4]), level=1)
    assert raster.read(np.s_[3:9, 4:8], 1).grid.spacing == (2, 2)
    with pytest.raises(InputError, match="no level 2"):
        raster.read(level=2)


@pytest.mark.parametrize("options", [{"nodata": 7}, {"compress": "jpeg", "photometric": "ycbcr"}])
def test_a_box_of_an_overview_has_its_own_place(tmp_path, any_size, options):
    path = write_scene(tmp_path / "a.tif", noise((3, 70, 90)), **options)
    raster = open_raster(path, Reading())
    assert raster.levels == [(70, 90), (35, 45), (18, 23)]
    for level, overview in enumerate([{}, {"overview_level": 0}, {"overview_level": 1}]):
        whole = raster.read(level=level)
        assert_boxes_are_crops(raster, whole, level)
        with rasterio.open(path, **overview) as file:
            grid = raster.read(np.s_[3:9, 4:8], level).grid
            across, down = file.res
            expected = (across, 0, PLACE.c + 4 * across, 0, -down, PLACE.f - 3 * down)
            assert_allclose(corner_transform(grid)[:6], expected, rtol=1e-12)
            assert_allclose(grid.spacing, file.res[::-1])
            assert_array_equal(valid(whole), file.read_masks().all(axis=0))
            if "nodata" in options:
                assert_array_equal(whole.pixels, np.moveaxis(file.read(), 0, -1))


def test_overviews_in_a_sidecar_must_be_a_local_image(tmp_path):
    with rasterio.Env(TIFF_USE_OVR=True):
        path = write_scene(tmp_path / "a.tif", noise((1, 70, 90)))
    sidecar = tmp_path / "a.tif.ovr"
    assert sidecar.exists()
    assert open_raster(path, Reading()).levels == [(70, 90), (35, 45), (18, 23)]
    sidecar.write_text("<GDAL_WMS></GDAL_WMS>")
    raster = open_raster(path, Reading())
    with pytest.raises(InputError, match="only local files"):
        raster.read(level=1)
