import logging
import os
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import texturekit as tk
from texturekit.io.images import stored
from texturekit.io.images.reading import Reading
from texturekit.io.images.series import join_slices
from texturekit.io.images.tiff_boxes import decoding_pixels
from texturekit.io.rasters import load_image, open_raster
from texturekit.studies.synthetic import texture
from writers import geotiff

GREY = texture("grains", (40, 56), np.random.default_rng(0))
RGB = np.dstack([GREY, GREY[::-1], 255 - GREY])
DEEP = RGB.astype(np.uint16) * 256 + RGB[..., ::-1]
ALPHA = np.where(np.indices(GREY.shape)[1] < 5, 0, 255).astype(np.uint8)
PALETTE = np.random.default_rng(1).integers(0, 256, (256, 3), np.uint8)


def pillow(array, mode=None, **options):
    return lambda path: (Image.fromarray(array).convert(mode) if mode else Image.fromarray(array)).save(path, **options)


def paletted(path):
    image = Image.fromarray(GREY)
    image.putpalette(PALETTE.tobytes())
    image.save(path)


def tiff(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


def with_overview(path):
    with tifffile.TiffWriter(path) as file:
        file.write(GREY, metadata=None)
        file.write(GREY[::2, ::2], subfiletype=1, metadata=None)


def pyramid_with_thumbnail(path):
    with tifffile.TiffWriter(path) as file:
        file.write(GREY, subifds=1, tile=(16, 16))
        file.write(GREY[::2, ::2], subfiletype=1, tile=(16, 16))
        file.write(GREY[::4, ::4], metadata={"Name": "thumbnail"})


EXACT = {
    **{f"grey.{ending}": (pillow(GREY), GREY) for ending in ("png", "BMP", "TIF")},
    **{f"岩石 ñ.{ending}": (pillow(RGB, lossless=True), RGB) for ending in ("PNG", "bmp", "tiff", "webp")},
    **{f"grey_as_rgb.{ending}": (pillow(GREY, "RGB"), GREY) for ending in ("png", "bmp", "tif")},
    **{f"opaque_{mode}.{ending}": (pillow(GREY, mode), GREY) for mode in ("LA", "RGBA") for ending in ("png", "tif")},
    **{f"palette.{ending}": (paletted, PALETTE[GREY]) for ending in ("png", "bmp", "tif")},
    **{f"bilevel.{ending}": (pillow(GREY > 120), (GREY > 120) * np.uint8(255)) for ending in ("png", "bmp", "tif")},
    **{f"{name}.tif": (tiff(DEEP, compression=name), DEEP) for name in ("lzw", "zlib", "packbits", "zstd", "lzma")},
    "fax.tif": (pillow(GREY > 120, compression="group4"), (GREY > 120) * np.uint8(255)),
    "png_named.jpg": (pillow(RGB, format="png"), RGB),
    "deep_grey.png": (pillow(DEEP[..., 0].copy()), DEEP[..., 0]),
    "deep_colour.png": (lambda path: cv2.imwrite(str(path), DEEP[..., ::-1]), DEEP),
    "big_endian.tif": (tiff(DEEP, byteorder=">"), DEEP),
    "bigtiff.tif": (tiff(DEEP, bigtiff=True), DEEP),
    "tiled.tif": (tiff(DEEP, tile=(16, 16), compression="zlib", predictor=True), DEEP),
    "planar.tif": (tiff(np.moveaxis(RGB, -1, 0), photometric="rgb", planarconfig="separate"), RGB),
    "channels.tif": (tiff(np.moveaxis(DEEP, -1, 0), imagej=True, metadata={"axes": "CYX"}), DEEP),
    "white_is_zero.tif": (tiff(255 - GREY, photometric="miniswhite"), GREY),
    "packed_12_bits.tif": (tiff(DEEP[..., 0] >> 4, bitspersample=12), DEEP[..., 0] >> 4),
    "signed.tif": (tiff(GREY.astype(np.int16) - 200), GREY.astype(np.int16) - 200),
    "float.tif": (tiff(RGB / np.float32(255), photometric="rgb"), RGB / np.float32(255)),
    "cmyk.tif": (pillow(RGB, "CMYK"), RGB),
    "overview.tif": (with_overview, GREY),
    "slide.ome.tif": (pyramid_with_thumbnail, GREY),
    "padded.tif": (tiff(np.dstack([RGB, GREY | 255]), photometric="rgb", extrasamples=[0]), RGB),
    "imagej_lookup_table.tif": (tiff(GREY, imagej=True, colormap=PALETTE.T.astype(np.uint16) * 256), GREY),
    "imagej_inverted_table.tif": (tiff(GREY, imagej=True, photometric="miniswhite"), GREY),
    "grey.gif": (pillow(GREY), GREY),
    "palette.gif": (paletted, PALETTE[GREY]),
    "grey.pgm": (pillow(GREY), GREY),
    "deep.pgm": (lambda path: cv2.imwrite(str(path), DEEP[..., 0]), DEEP[..., 0]),
    "colour.ppm": (pillow(RGB), RGB),
    "grey.npy": (lambda path: np.save(path, np.asfortranarray(GREY)), GREY),
    "colour.npy": (lambda path: np.save(path, DEEP), DEEP),
    "volume.npy": (lambda path: np.save(path, np.stack([GREY] * 6)), np.stack([GREY] * 6)),
    "renamed.qptiff": (tiff(RGB), RGB),
    "palette.img": (lambda path: geotiff(path, GREY, palette=PALETTE, driver="HFA"), PALETTE[GREY]),
    "envi.img": (lambda path: geotiff(path, DEEP[..., 0], driver="ENVI"), DEEP[..., 0]),
    "lossless.jp2": (lambda path: geotiff(path, GREY, driver="JP2OpenJPEG", reversible="yes", quality=100), GREY),
    "placed_white_is_zero.tif": (lambda path: geotiff(path, ~DEEP[..., 0], photometric="miniswhite"), DEEP[..., 0]),
}


@pytest.mark.parametrize("name", EXACT)
def test_lossless_forms(tmp_path, name):
    write, expected = EXACT[name]
    write(tmp_path / name)
    found = tk.read_image(tmp_path / name)
    assert type(found) is np.ndarray
    assert_array_equal(found, expected, strict=True)


JPEG_LAYOUTS = {
    "minisblack": {"photometric": "minisblack"},
    "unplaced": {"photometric": "minisblack", "crs": None, "transform": None},
    "by_band": {"interleave": "band"},
}


def jpeg_bands(**options):
    return lambda path: geotiff(path, np.moveaxis(RGB, -1, 0), compress="jpeg", jpeg_quality=100, **options)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.jpg", pillow(RGB, quality=100, subsampling=0, progressive=True)),
        ("cmyk.jpg", pillow(RGB, "CMYK", quality=100, subsampling=0)),
        ("jpeg.tif", tiff(RGB, compression="jpeg", compressionargs={"level": 100}, subsampling=(1, 1))),
        ("ycbcr.tif", pillow(RGB, "YCbCr")),
        *((f"jpeg_{name}.tif", jpeg_bands(**options)) for name, options in JPEG_LAYOUTS.items()),
        ("premultiplied.tif", tiff(np.dstack([RGB // 2, GREY * 0 + 128]), photometric="rgb", extrasamples=[1])),
    ],
)
def test_lossy_forms(tmp_path, name, write):
    write(tmp_path / name)
    assert_allclose(tk.read_image(tmp_path / name).astype(int), RGB, atol=5)


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(tmp_path, ending, orientation):
    exif, upright = Image.Exif(), Image.fromarray(GREY)
    exif[0x0112] = upright.getexif()[0x0112] = orientation
    tagged = tiff(GREY, extratags=[(274, "H", 1, orientation)])
    (tagged if ending == "tif" else pillow(GREY, exif=exif, quality=100, lossless=True))(tmp_path / f"a.{ending}")
    assert_allclose(tk.read_image(tmp_path / f"a.{ending}").astype(int), ImageOps.exif_transpose(upright), atol=2)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        *((f"a.{ending}", pillow(np.dstack([GREY] * 3 + [ALPHA]), lossless=True)) for ending in ("png", "webp", "tif")),
        ("grey_alpha.png", pillow(np.dstack([GREY, ALPHA]))),
        ("keyed.png", pillow(np.where(ALPHA, GREY, 1), transparency=1)),
        ("nodata.tif", tiff(np.where(ALPHA, GREY, -9999.0), extratags=[(42113, "s", 0, "-9999")])),
    ],
)
def test_transparent_and_nodata_pixels_do_not_count(tmp_path, name, write):
    write(tmp_path / name)
    assert_array_equal(tk.cooccurrence(tk.read_image(tmp_path / name)), tk.cooccurrence(GREY[:, 5:]))


@pytest.mark.parametrize("depth", [2, 3, 5])
@pytest.mark.parametrize("writer", ["pillow", "one series", "page by page", "imagej"])
def test_a_stack_is_read_whole_or_not_at_all(tmp_path, depth, writer):
    stack, path = np.stack([np.roll(GREY, i) for i in range(depth)]), tmp_path / "a.tif"
    if writer == "pillow":
        pillow(stack[0], save_all=True, append_images=list(map(Image.fromarray, stack[1:])))(path)
    elif writer == "page by page":
        for page in stack:
            tifffile.imwrite(path, page, append=True)
    else:
        tifffile.imwrite(path, stack, photometric="minisblack", imagej=writer == "imagej", metadata={"axes": "ZYX"})
    assert_array_equal(tk.read_image(path), stack)
    assert_array_equal(tk.extract([path], "glcm"), tk.extract([stack], "glcm", volume=True))
    with pytest.raises(tk.InputError, match="stack"):
        open_raster(path, Reading())
    path.write_bytes(path.read_bytes()[: GREY.size + 600])
    with pytest.raises(tk.InputError):
        tk.read_image(path)


@pytest.mark.parametrize("ending", ["png", "webp", "gif"])
def test_an_animation_is_refused(tmp_path, ending):
    pillow(GREY, save_all=True, append_images=[Image.fromarray(255 - GREY)])(tmp_path / f"a.{ending}")
    with pytest.raises(tk.InputError, match="animation of 2"):
        tk.read_image(tmp_path / f"a.{ending}")


@pytest.mark.parametrize("ending", ["png", "jpg", "bmp", "webp", "tif", "gif", "ppm"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6, 0.9])
def test_a_cut_file_is_refused(tmp_path, ending, share):
    path = tmp_path / f"a.{ending}"
    pillow(np.tile(RGB, (4, 4, 1)))(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(tk.InputError, match=f"a.{ending}: "):
        tk.read_image(path)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    pillow(GREY)(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    tifffile.imwrite(tmp_path / "a.tif", shape=(30_000, 30_000), dtype=np.uint8)
    for name in ("a.png", "a.tif"):
        with pytest.raises(tk.InputError, match="limit of 500,000,000"):
            tk.read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["nuclei_12bit.tif", "landsat_rgb_nodata.tif", "float_nodata.tif"])
def test_ordinary_files(data, name):
    image, stored = tk.read_image(data / "ordinary" / name), tifffile.imread(data / "ordinary" / name)
    assert_array_equal(np.ma.getdata(image), stored, strict=True)
    assert np.ma.is_masked(image) == ("nodata" in name) and image.min() != (stored.min() if "nodata" in name else 0)
    assert np.isfinite(tk.extract([data / "ordinary" / name], "glcm")).all(axis=None)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_shallow_png_keeps_its_transparency(tmp_path, bits):
    numbers = GREY % 2**bits
    path = geotiff(tmp_path / "a.png", numbers, driver="PNG", nbits=bits, nodata=1, crs=None, transform=None)
    (tmp_path / "a.png.aux.xml").unlink(missing_ok=True)
    assert_array_equal(np.ma.getmaskarray(tk.read_image(path)), numbers == 1)


def test_unrelated_ome_images_are_not_a_stack(tmp_path):
    with tifffile.TiffWriter(tmp_path / "wells.ome.tif") as file:
        for well in range(3):
            file.write(GREY + well, metadata={"axes": "YX", "Name": f"well {well}"})
    with pytest.raises(tk.InputError, match="3 separate OME images"):
        tk.read_image(tmp_path / "wells.ome.tif")


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize(
    "name", ["palette.png", "palette.gif", "cmyk.tif", "bilevel.png", "deep_grey.png", "opaque_LA.png", "grey.png"]
)
def test_a_pillow_image_reads_as_its_file(tmp_path, name, loaded):
    write, expected = EXACT[name]
    write(tmp_path / name)
    with Image.open(tmp_path / name) as image:
        assert_array_equal(load_image(image.copy() if loaded else image).pixels, expected, strict=True)


def test_a_pillow_image_that_was_changed_is_read_as_it_now_is(tmp_path):
    paletted(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        image.putpalette(PALETTE[::-1].tobytes())
        assert_array_equal(load_image(image).pixels, PALETTE[::-1][GREY])


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}]]), allow_pickle=True)
    with pytest.raises(tk.InputError, match="pickled"):
        tk.read_image(tmp_path / "a.npy")


def test_numbered_slices_are_one_volume_in_numeric_order(tmp_path):
    stack = np.stack([GREY + z for z in range(12)])
    for z, plane in enumerate(stack):
        tifffile.imwrite(tmp_path / f"rock2_{z}.tif", plane)
    assert_array_equal(tk.read_image(tmp_path), stack)
    assert_array_equal(tk.extract(tmp_path, "glcm", volume=True), tk.extract([stack], "glcm", volume=True))
    (tmp_path / "rock2_7.tif").unlink()
    with pytest.raises(tk.InputError, match="after 6 comes 8"):
        tk.read_image(tmp_path)


def test_numbered_stacks_stay_apart(tmp_path):
    paths = [str(tmp_path / f"sample_{number}.tif") for number in (1, 2)]
    for path in paths:
        tifffile.imwrite(path, np.stack([GREY] * 5))
    assert join_slices(paths) == [(path,) for path in paths]


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (DEEP, {"byteorder": ">"}),
        (DEEP, {"tile": (16, 32), "compression": "zlib"}),
        (RGB, {"tile": (16, 16), "compression": "jpeg2000"}),
        (GREY > 120, {"rowsperstrip": 7}),
        (np.dstack([RGB, ALPHA]), {"rowsperstrip": 7, "compression": "lzw"}),
        (np.moveaxis(RGB, -1, 0), {"photometric": "rgb", "planarconfig": "separate", "tile": (16, 16)}),
        (np.moveaxis(DEEP, -1, 0), {"ome": True, "photometric": "minisblack", "compression": "zlib"}),
        (np.moveaxis(DEEP, -1, 0), {"imagej": True}),
    ],
)
def test_a_large_tiff_gives_the_same_pixels_in_strips(tmp_path, monkeypatch, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    whole = load_image(tmp_path / "a.tif")
    monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    monkeypatch.delattr(tifffile.TiffPageSeries, "asarray")
    strip = open_raster(tmp_path / "a.tif", Reading()).read((slice(9, 35),))
    expected = whole.crop((slice(9, 35),))
    assert strip.channels == whole.channels
    assert_array_equal(strip.pixels, expected.pixels)
    assert_array_equal(strip.valid, expected.valid)


@pytest.mark.parametrize("small_samples", [0, stored.SMALL_SAMPLES])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(("layout", "tag"), [({"rowsperstrip": 16}, "Strip"), ({"tile": (16, 16)}, "Tile")])
def test_a_short_strip_or_tile_is_never_padded(tmp_path, monkeypatch, small_samples, compression, layout, tag):
    tifffile.imwrite(tmp_path / "a.tif", GREY, compression=compression, **layout)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        counts = file.pages[0].tags[f"{tag}ByteCounts"]
        counts.overwrite([counts.value[0] // 3, *counts.value[1:]])
    monkeypatch.setattr(stored, "SMALL_SAMPLES", small_samples)
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)  # as many programs do
    with pytest.raises(tk.InputError, match="damaged"):
        tk.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("silenced", [False, True])
def test_an_error_that_tifffile_logs_stops_only_our_own_decoding(monkeypatch, caplog, silenced):
    log = logging.getLogger("tifffile")
    monkeypatch.setattr(log, "disabled", silenced)
    with pytest.raises(tk.InputError, match="pixels are missing"), decoding_pixels():
        log.error("strip %d padded", 1)
    log.error("strip %d padded", 2)
    assert caplog.messages == ([] if silenced else ["strip 2 padded"])


@pytest.mark.parametrize("options", [{"imagej": True, "metadata": {"axes": "ZCYX"}}, {"photometric": "minisblack"}])
def test_a_stack_without_its_last_page_is_refused(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.tile(GREY, (3, 2, 1, 1)), compression="zlib", **options)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        link_to_next = file.pages[4].offset + 2 + 12 * len(file.pages[4].tags)
    with open(tmp_path / "a.tif", "r+b") as file:
        file.seek(link_to_next)
        file.write(bytes(4))
    with pytest.raises(tk.InputError, match=r"cut short|missing"):
        tk.read_image(tmp_path / "a.tif")


def test_a_large_array_whose_pages_are_its_rows_is_read_whole(tmp_path, monkeypatch):
    channels = np.dstack([GREY + band for band in range(5)])
    tifffile.imwrite(tmp_path / "a.tif", channels, metadata={"axes": "YXC"})
    monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    assert_array_equal(tk.read_image(tmp_path / "a.tif"), channels)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no FIFOs")
@pytest.mark.parametrize("pipe", ["a.png", "a.png.aux.xml", "a.png.msk", "a.pgw"])
def test_a_pipe_is_refused_without_waiting(tmp_path, pipe):
    os.mkfifo(tmp_path / pipe)
    if pipe != "a.png":
        pillow(GREY)(tmp_path / "a.png")
    with pytest.raises(tk.InputError, match="pipe or a device"):
        tk.read_image(tmp_path / "a.png")


def test_a_bug_of_ours_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    pillow(RGB)(tmp_path / "a.png")
    monkeypatch.setattr("texturekit.io.images.reading.check_numbers", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tk.read_image(tmp_path / "a.png")


def test_plain_files_load_no_large_library(tmp_path):
    pillow(RGB)(tmp_path / "a.png")
    pillow(RGB)(tmp_path / "b.tif")
    code = (
        "import sys, texturekit as tk; tk.read_image('a.png'); tk.read_image('b.tif');"
        "print(sorted({'rasterio', 'SimpleITK', 'pydicom', 'nibabel', 'pyogrio'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "[]"
