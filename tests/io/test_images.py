import struct
import zlib

import cv2
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import texturekit as tk
from texturekit.studies.synthetic import texture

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
}


@pytest.mark.parametrize("name", EXACT)
def test_lossless_forms(tmp_path, name):
    write, expected = EXACT[name]
    write(tmp_path / name)
    found = tk.read_image(tmp_path / name)
    assert type(found) is np.ndarray
    assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.jpg", pillow(RGB, quality=100, subsampling=0, progressive=True)),
        ("cmyk.jpg", pillow(RGB, "CMYK", quality=100, subsampling=0)),
        ("jpeg.tif", tiff(RGB, compression="jpeg", compressionargs={"level": 100}, subsampling=(1, 1))),
        ("ycbcr.tif", pillow(RGB, "YCbCr")),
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


def test_many_bands_need_a_choice(tmp_path):
    bands = np.stack([GREY + i for i in range(6)])
    tifffile.imwrite(tmp_path / "a.tif", bands, planarconfig="separate", photometric="minisblack")
    assert_array_equal(tk.read_image(tmp_path / "a.tif", band=5), bands[4])
    for band, message in ((None, "6 bands"), (7, "no band 7")):
        with pytest.raises(tk.InputError, match=message):
            tk.read_image(tmp_path / "a.tif", band=band)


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
        tk.extract([path])
    path.write_bytes(path.read_bytes()[: GREY.size + 600])
    with pytest.raises(tk.InputError):
        tk.read_image(path)


@pytest.mark.parametrize("ending", ["png", "webp"])
def test_an_animation_is_refused(tmp_path, ending):
    pillow(GREY, save_all=True, append_images=[Image.fromarray(255 - GREY)])(tmp_path / f"a.{ending}")
    with pytest.raises(tk.InputError, match="animation of 2"):
        tk.read_image(tmp_path / f"a.{ending}")


@pytest.mark.parametrize("ending", ["png", "jpg", "bmp", "webp", "tif"])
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


def test_nifti_is_rescaled_and_has_slices_first(tmp_path):
    voxels = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
    image = nibabel.Nifti1Image(voxels, np.eye(4))
    image.header.set_slope_inter(2, -100)
    nibabel.save(image, tmp_path / "a.nii.gz")
    assert_array_equal(tk.read_image(tmp_path / "a.nii.gz"), voxels.T * 2 - 100)


def write_slice(path, pixels, position, slope, series="1.2.3"):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.CTImageStorage, series
    file.set_pixel_data(pixels, "MONOCHROME2", 16)
    file.ImageOrientationPatient, file.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, position]
    file.RescaleSlope, file.RescaleIntercept = slope, -1024
    file.save_as(path, enforce_file_format=True)


def test_a_dicom_series_is_rescaled_and_ordered_by_position(cli, tmp_path):
    stack = np.stack([np.roll(GREY, 3 * i) for i in range(4)]).astype(np.uint16)
    (tmp_path / "ct").mkdir()
    for name, z in (("a.dcm", 2), ("b.DCM", 0), ("IM0003", 3), ("1.2.840", 1)):
        write_slice(tmp_path / "ct" / name, stack[z], 5 * z - 7, z + 1)
    expected = stack * np.arange(1, 5)[:, None, None] - 1024
    assert_array_equal(tk.read_image("ct"), expected)
    assert_array_equal(tk.read_image("ct/a.dcm"), expected[2])
    write_slice(tmp_path / "ct/other.dcm", stack[0], 0, 1, series="1.2.4")
    with pytest.raises(tk.InputError, match="several DICOM series"):
        tk.read_image("ct")
    table = tk.extract("ct", "glcm", volume=True)
    assert len(table) == 2
    assert_array_equal(table.iloc[0], tk.extract([expected], "glcm", volume=True).iloc[0])


@pytest.mark.parametrize("name", ["nuclei_12bit.tif", "landsat_rgb_nodata.tif", "float_nodata.tif"])
def test_ordinary_files(data, name):
    image, stored = tk.read_image(data / "ordinary" / name), tifffile.imread(data / "ordinary" / name)
    assert_array_equal(np.ma.getdata(image), stored, strict=True)
    assert np.ma.is_masked(image) == ("nodata" in name) and image.min() != (stored.min() if "nodata" in name else 0)
    assert np.isfinite(tk.extract([data / "ordinary" / name], "glcm")).all(axis=None)
