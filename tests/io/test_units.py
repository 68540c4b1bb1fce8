"""True values and true sizes: scale and offset, ImageJ's calibration, pixel sizes and areas."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import texturekit as tk
from texturekit.image.channels import RGB, ChannelRules
from texturekit.io.areas import pixel_area
from texturekit.io.images import stored
from texturekit.io.images.gdal import open_gdal
from texturekit.io.images.opening import open_image
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import load_image, open_raster
from texturekit.segment.task import write_segmentation
from writers import geotiff, north_up

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.random.default_rng(0).integers(1001, 4000, (2, 48, 64), np.uint16)
GREY = (BANDS[0] % 256).astype(np.uint8)
AS_STORED = Reading(rules=ChannelRules(stored_values=True))


def scaled(path, bands, scales, offsets, **options):
    with rasterio.open(geotiff(path, bands, **options), "r+") as file:
        file.scales, file.offsets = scales, offsets
    return path


def imagej(path, pixels, resolution=None, **metadata):
    tifffile.imwrite(path, pixels, imagej=True, resolution=resolution, metadata=metadata)
    return path


@pytest.mark.parametrize("on_disk", [False, True])
def test_each_band_has_its_scale_and_offset_and_nodata_is_a_stored_number(tmp_path, monkeypatch, on_disk):
    if on_disk:
        monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    bands = BANDS.copy()
    bands[0, :4] = 0
    bands[0, 4:8] = 1000  # a true value of 0
    path = scaled(tmp_path / "a.tif", bands, (1, 0.5), (-1000, 3), nodata=0)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2])
    true = np.dstack([bands[0] - 1000.0, bands[1] * 0.5 + 3])
    image = load_image(path)
    assert_array_equal(image.pixels, true)
    assert_array_equal(image.valid, bands[0] > 0)
    assert_array_equal(tk.read_image(path, band=2), true[..., 1])
    raster = open_raster(path, Reading())
    assert_array_equal(pickle.loads(pickle.dumps(raster.reader((slice(9, 20),))))().pixels, true[9:20])
    assert_array_equal(raster.read(level=1).pixels, true[::2, ::2])
    assert_array_equal(load_image(path, AS_STORED).pixels, np.dstack(bands))
    assert_array_equal(open_image(path, Reading(), as_numbers=True).read([1]).values[..., 0], bands[1])


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jp2", "a.vrt", "a.img"])
def test_every_format_of_gdal_can_declare_a_scale(tmp_path, name):
    path = tmp_path / name
    declared = "<Offset>-1</Offset><Scale>0.25</Scale>"
    if name == "a.vrt":
        geotiff(tmp_path / "source.tif", BANDS[0])
        path.write_text(
            f'<VRTDataset rasterXSize="64" rasterYSize="48"><VRTRasterBand dataType="UInt16" band="1">{declared}'
            '<SimpleSource><SourceFilename relativeToVRT="1">source.tif</SourceFilename></SimpleSource>'
            "</VRTRasterBand></VRTDataset>"
        )
    elif name == "a.img":
        scaled(path, BANDS[0], [0.25], [-1], driver="ENVI")
    else:
        Image.fromarray(BANDS[0]).save(path)
        Path(f"{path}.aux.xml").write_text(
            f'<PAMDataset><PAMRasterBand band="1">{declared}</PAMRasterBand></PAMDataset>'
        )
    assert_array_equal(tk.read_image(path), BANDS[0] * 0.25 - 1)


def test_envi_gives_reflectance(tmp_path):
    BANDS[0].astype("<u2").tofile(tmp_path / "a.dat")
    layout = "samples = 64\nlines = 48\nbands = 1\ndata type = 12\ninterleave = bsq\nbyte order = 0\n"
    (tmp_path / "a.hdr").write_text(f"ENVI\n{layout}reflectance scale factor = 10000\n")
    assert open_gdal(str(tmp_path / "a.dat"), "ENVI").header.shape == (48, 64)
    assert_allclose(tk.read_image(tmp_path / "a.dat"), BANDS[0] / 10000)


def test_a_scale_of_zero_is_refused(tmp_path):
    with pytest.raises(tk.InputError, match="scale of 0"):
        tk.read_image(scaled(tmp_path / "a.tif", BANDS[0], [0], [1]))


def test_alpha_is_not_scaled(tmp_path):
    alpha = np.where(GREY > 50, 255, 0).astype(np.uint8)
    image = load_image(scaled(tmp_path / "a.tif", np.stack([GREY, alpha]), (2, 2), (1, 1), alpha="yes"))
    assert_array_equal(image.pixels, GREY * 2.0 + 1)
    assert_array_equal(image.valid, alpha > 0)


def scenes(folder):
    """Two classes that differ only in brightness. The offset would turn each bright scene into a dark one."""
    random = np.random.default_rng(1)
    numbers = [random.integers(1000, 1500, (32, 32), np.uint16) + np.uint16(1000 * (n % 2)) for n in range(12)]
    paths = [str(scaled(folder / f"{n}.tif", band, [1], [-1000])) for n, band in enumerate(numbers)]
    return paths, ["dark", "bright"] * 6


def test_a_model_of_format_two_goes_on_reading_stored_values(tmp_path):
    paths, classes = scenes(tmp_path)
    saved = Path(__file__).parent / "saved"  # release 0.2 trained on `scenes`, and predicted them
    model = tk.load_model(saved / "scaled.tkm")
    assert list(model.predict(paths)) == classes
    assert_allclose(model.predict_proba(paths), np.load(saved / "scaled_probabilities.npy"), atol=1e-6)
    assert model.predict([tk.read_image(paths[1])])[0] == "dark"


@pytest.mark.parametrize(
    ("calibration", "function"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0}, lambda x: x - 32768),
        ({"cf": 0, "c0": -2000.0, "c1": 1.0, "zeroclip": True}, lambda x: np.maximum(x - 2000, 0)),
        ({"cf": 1, "c0": 1.0, "c1": 2.0, "c2": 0.5}, lambda x: 1 + 2 * x + 0.5 * x**2),
        ({"cf": 20}, lambda x: x),
    ],
)
def test_imagejs_calibration_is_applied(tmp_path, calibration, function):
    path = imagej(tmp_path / "a.tif", BANDS, axes="ZYX", vunit="HU", **calibration)
    assert_allclose(tk.read_image(path), function(BANDS.astype(float)))
    assert_array_equal(load_image(path, AS_STORED).pixels, BANDS)


def test_a_calibration_that_is_not_read_is_refused_by_name(tmp_path):
    path = imagej(tmp_path / "a.tif", GREY, cf=7, c0=1, c1=2, c2=3, c3=4)
    with pytest.raises(tk.InputError, match="Rodbard"):
        tk.read_image(path)
    assert_array_equal(load_image(path, AS_STORED).pixels, GREY)


def test_each_axis_of_an_imagej_stack_has_its_unit(tmp_path):
    path = imagej(tmp_path / "a.tif", BANDS, (0.01, 0.01), axes="ZYX", unit="nm", zunit="\\u00B5m", spacing=2)
    assert load_image(path).grid.spacing == (2, 0.1, 0.1)
    assert load_image(path, AS_STORED).grid.spacing == (2, 100, 100)


def tag(code, text):
    return {"extratags": [(code, "s", 0, text, True)]}


APERIO = {"description": "Aperio Image Library v11\n64x48|AppMag = 20|MPP = 0.499|Left = 2", "metadata": None}
SIZES = {
    "aperio": (APERIO, (0.499, 0.499), "µm"),
    "slide": ({"resolution": (40_000, 20_000), "resolutionunit": "centimeter"}, (0.5, 0.25), "µm"),
    "turned": ({"resolution": (4e4, 2e4), "resolutionunit": 3, "extratags": [(274, 3, 1, 6)]}, (0.25, 0.5), "µm"),
    "print": ({"resolution": (300, 300), "resolutionunit": "inch"}, None, ""),
    "no_unit": ({"resolution": (40_000, 40_000), "resolutionunit": "none"}, None, ""),
    "ome": ({"ome": True, "metadata": {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.3}}, (0.3, 0.2), "µm"),
    "imagej": ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "microns"}}, (0.5, 0.5), "µm"),
    "imagej_mm": ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "mm"}}, (0.5, 0.5), "mm"),
    "imagej_pixels": ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, (1, 1), ""),
    "fei": (tag(34682, "[Scan]\r\nPixelWidth=2.5e-008\r\nPixelHeight=2.5e-008\r\n"), (0.025, 0.025), "µm"),
    "zeiss": (tag(34118, "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 12.5 nm\r\n"), (0.0125, 0.0125), "µm"),
}


@pytest.mark.parametrize("kind", SIZES)
def test_the_size_of_a_micrographs_pixel(tmp_path, kind):
    options, spacing, unit = SIZES[kind]
    tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
    grid = load_image(tmp_path / "a.tif").grid
    assert (grid.spacing, grid.unit) == (spacing, unit)
    if not kind.startswith(("ome", "imagej")):
        assert load_image(tmp_path / "a.tif", AS_STORED).grid.spacing is None


def segmented(tmp_path, image):
    flat = [GREY[:32, :32] // n for n in (16, 17, 18)]
    rough = [GREY[n : n + 32, :32] for n in range(3)]
    tk.TextureClassifier(features="glcm").fit(flat + rough, list("aaabbb")).save(tmp_path / "model.tkm")
    return write_segmentation(tmp_path / "model.tkm", image, tmp_path / "out.tif").to_dict()


def test_a_slide_has_areas_in_square_micrometres(tmp_path):
    tifffile.imwrite(tmp_path / "a.svs", GREY, **APERIO)
    result = segmented(tmp_path, tmp_path / "a.svs")
    assert result["area_unit"] == "µm²"
    assert sum(row["area"] for row in result["classes"]) == pytest.approx(GREY.size * 0.499**2)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert file.pages.first.resolution == pytest.approx((1e4 / 0.499,) * 2)


def mercator_areas(y, size):
    """The areas of Web Mercator's pixels on the WGS 84 ellipsoid, from its radii of curvature."""
    latitude = np.arctan(np.sinh(y / 6378137))
    e2 = 0.00669437999
    return size**2 * np.cos(latitude) ** 2 * (1 - e2) / (1 - e2 * np.sin(latitude) ** 2) ** 2


@pytest.mark.parametrize("size", [10, 20_000])
def test_areas_in_web_mercator_are_on_the_ground(tmp_path, size):
    north = 8_399_738  # 60° N
    pixels = np.vstack([GREY, GREY // 16])
    path = geotiff(tmp_path / "a.tif", pixels, crs="EPSG:3857", transform=north_up(1e6, north, size))
    result = segmented(tmp_path, path)
    classes = tifffile.imread(tmp_path / "out.tif")
    row_areas = mercator_areas(north - size * (np.arange(len(pixels)) + 0.5), size)
    assert result["area_unit"] == "m²"
    for row in result["classes"]:
        assert row["area"] == pytest.approx((classes == row["value"]).sum(axis=1) @ row_areas, rel=1e-3)


def test_a_point_raster_lies_where_gdal_puts_it(tmp_path):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 2, 3072, 0, 1, 32633)  # projected, pixel is point, UTM
    tags = [(33550, 12, 3, (10, 10, 0)), (33922, 12, 6, (0, 0, 0, 5e5, 4e6, 0)), (34735, 3, len(keys), keys)]
    tifffile.imwrite(tmp_path / "a.tif", GREY, extratags=tags)
    raster = open_raster(tmp_path / "a.tif", Reading())
    assert [row[3] for row in raster.grid.affine[:2]] == [5e5, 4e6]
    assert pixel_area(raster).size == 100


@pytest.mark.parametrize("width", [1.5, 20])
def test_an_orthophoto_with_a_soft_edge_is_rgb_and_masked(tmp_path, width):
    rows, columns = np.indices(GREY.shape)
    alpha = np.clip((columns + rows / 3 - 25) / width * 255, 0, 255).astype(np.uint8)
    colours = np.stack([GREY, GREY[::-1], GREY[:, ::-1]]) * (alpha > 0)
    path = geotiff(tmp_path / "a.tif", np.concatenate([colours, alpha[None]]))
    image = load_image(path)
    assert image.channels == RGB
    assert_array_equal(image.valid, alpha > 0)
    assert load_image(path, AS_STORED).channels.numbers == (1, 2, 3, 4)


def test_near_infrared_with_a_collar_and_a_cloud_is_data(tmp_path):
    infrared = GREY.copy()
    infrared[:, :50] = 0
    infrared[:24, 50:] = 255
    assert load_image(geotiff(tmp_path / "a.tif", np.stack([GREY] * 3 + [infrared]))).channels.numbers == (1, 2, 3, 4)


def test_a_fax_with_a_run_of_no_pixels_reads_as_in_pillow(tmp_path):
    same = "1"  # the colour changes just below where it does in the row above
    bar = "001" + "1011" + "11" + same  # 4 white pixels, 2 black ones, and white to the end
    empty_run = same + "000010" + same  # the black run ends two pixels sooner, where it starts
    bits = bar + empty_run + same * 4 + bar + same * 15 + "000000000001" * 2
    bits += "0" * (-len(bits) % 8)
    strip = int(bits, 2).to_bytes(len(bits) // 8)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, iter([strip]), shape=(8, 16), dtype=bool, compression="zlib", photometric="miniswhite")
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(tifffile.COMPRESSION.CCITTFAX4)
    assert_array_equal(tk.read_image(path), Image.open(path).convert("L"))


def test_a_fax_of_several_pages_is_a_stack(tmp_path):
    pages = BANDS > 2000
    first, second = map(Image.fromarray, pages)
    first.save(tmp_path / "a.tif", compression="group4", save_all=True, append_images=[second])
    assert_array_equal(tk.read_image(tmp_path / "a.tif"), pages * 255)
