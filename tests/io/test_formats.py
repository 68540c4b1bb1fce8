"""HEIC, AVIF, OME-Zarr, CZI, ND2, ENVI and slides, and the formats that are only named."""

import json
import pickle
import struct
import subprocess
import sys

import imagecodecs
import nd2
import numpy as np
import pillow_heif
import pytest
import tifffile
import zarr
from PIL import Image
from pylibCZIrw import czi

import texturekit as tk
from texturekit._core.errors import InputError
from texturekit.image.channels import ChannelRules
from texturekit.io.folders import FolderWalker
from texturekit.io.images.files import files_read
from texturekit.io.images.opening import open_image
from texturekit.io.images.reading import Reading
from texturekit.io.outputs import claim_output

EXACT_HEIC = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
AXIS_TYPES = {"t": "time", "c": "channel"}


def noise(*shape, dtype=np.uint8, top=255):
    return np.random.default_rng(0).integers(1, top, shape).astype(dtype)


def opened(path, as_numbers=False):
    return open_image(path, Reading(), as_numbers)


def samples(image):
    return image.read(range(image.header.band_count))


def values(path, as_numbers=False):
    return samples(opened(path, as_numbers)).values


def refusal(path, as_numbers=False):
    with pytest.raises(InputError) as caught:
        values(path, as_numbers)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def cut(path, share=0.6):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])


def found(folder):
    return [source.name for source in FolderWalker().walk(str(folder))]


def turned_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif.tobytes()


def test_heic_is_turned_upright_once(tmp_path):
    pixels = noise(64, 96, 3)
    pillow_heif.from_bytes("RGB", (96, 64), pixels.tobytes()).save(
        tmp_path / "a.heic", exif=turned_exif(), **EXACT_HEIC
    )
    np.testing.assert_array_equal(values(tmp_path / "a.heic"), np.rot90(pixels, -1))
    assert found(tmp_path) == ["a.heic"]


def test_heic_keeps_ten_bits(tmp_path):
    pixels = noise(64, 70, 3, dtype=np.uint16, top=1024) << 6
    pillow_heif.from_bytes("RGB;16", (70, 64), pixels.tobytes()).save(tmp_path / "a.heic", **EXACT_HEIC)
    np.testing.assert_array_equal(values(tmp_path / "a.heic") >> 6, pixels >> 6)


def test_heic_gives_its_primary_image_with_alpha(tmp_path):
    pixels = noise(64, 64, 4)
    file = pillow_heif.from_bytes("RGB", (80, 80), noise(80, 80, 3).tobytes())
    file.add_frombytes("RGBA", (64, 64), pixels.tobytes())
    file.save(tmp_path / "a.heic", primary_index=1, **EXACT_HEIC)
    assert opened(tmp_path / "a.heic").header.alpha == 3
    np.testing.assert_array_equal(values(tmp_path / "a.heic"), pixels)


def test_avif_keeps_ten_bits_and_is_turned_upright(tmp_path):
    pixels = noise(32, 48, 3, dtype=np.uint16, top=1024)
    (tmp_path / "deep.avif").write_bytes(imagecodecs.avif_encode(pixels, level=100, bitspersample=10, speed=10))
    np.testing.assert_array_equal(values(tmp_path / "deep.avif"), pixels)
    flat = np.zeros((32, 48, 3), np.uint8)
    flat[:16, :16] = 255
    Image.fromarray(flat).save(tmp_path / "turned.avif", exif=turned_exif(), quality=100)
    np.testing.assert_array_equal(values(tmp_path / "turned.avif") > 127, np.rot90(flat, -1) > 127)


@pytest.mark.parametrize("share", [0.01, 0.6, 0.99])
def test_cut_photographs_are_refused(tmp_path, share):
    pillow_heif.from_bytes("RGB", (64, 64), noise(64, 64, 3).tobytes()).save(tmp_path / "a.heic")
    Image.fromarray(noise(64, 64, 3)).save(tmp_path / "a.avif")
    for path in tmp_path.iterdir():
        cut(path, share)
        assert "damaged" in refusal(path)


def write_zarr(path, pixels, axes="yx", version="0.4", scale=None, unit="micrometer", outer=(), extra=None, **options):
    """Write two levels, of which the second has every other row and column."""
    group = zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3)
    datasets = []
    for level in range(2):
        steps = [2**level if axis in "yx" else 1 for axis in axes]
        data = pixels[tuple(slice(None, None, step) for step in steps)]
        group.create_array(str(level), data=data, chunks=[16 if axis in "yx" else 1 for axis in axes], **options)
        sizes = np.multiply(scale or 1, steps).tolist()
        datasets.append({"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": sizes}]})
    described = [{"name": axis, "type": AXIS_TYPES.get(axis, "space"), "unit": unit} for axis in axes]
    pyramid = {"axes": described, "datasets": datasets, "coordinateTransformations": list(outer)}
    if version == "0.4":
        group.attrs.update({"multiscales": [{**pyramid, "version": version}], **(extra or {})})
    else:
        group.attrs["ome"] = {"version": version, "multiscales": [pyramid], **(extra or {})}
    return path


def add_labels(image, names, labels, **options):
    zarr.open_group(image / "labels", mode="w", zarr_format=2).attrs["labels"] = names
    for name in names:
        write_zarr(image / "labels" / name, labels, **options)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_zarr_gives_channels_sizes_levels_and_boxes(tmp_path, version):
    pixels = noise(1, 3, 4, 40, 50, dtype=np.uint16, top=4096)
    path = write_zarr(
        tmp_path / "a.ome.zarr",
        pixels,
        "tczyx",
        version,
        scale=[1, 1, 1000, 250, 125],
        unit="nanometer",
        outer=[{"type": "scale", "scale": [1, 1, 2, 2, 2]}],
        extra={"omero": {"channels": [{"label": name} for name in ("DAPI", "GFP", "RFP")]}},
    )
    image = pickle.loads(pickle.dumps(opened(path)))
    expected = np.moveaxis(pixels[0], 0, -1)
    assert image.header.names == ("DAPI", "GFP", "RFP")
    assert (image.header.grid.spacing, image.header.grid.unit) == ((2, 0.5, 0.25), "µm")
    box = np.s_[1:3, 5:30, 17:50]
    np.testing.assert_array_equal(image.window(box).read([2, 0]).values, expected[box][..., [2, 0]])
    (reduced,) = image.overviews()
    np.testing.assert_array_equal(samples(reduced).values, expected[:, ::2, ::2])


def test_cut_blosc_chunk_is_refused(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", noise(32, 32), compressors={"id": "blosc"})
    cut(path / "0/1.1", 0.9)
    assert "its chunk 0/1.1: it is damaged or cut short" in refusal(path)


def test_zarr_axes_are_put_in_order(tmp_path):
    pixels = noise(20, 30, 1, 2)
    path = write_zarr(tmp_path / "a.zarr", pixels, "xyzc", scale=[1, 2, 3, 1])
    np.testing.assert_array_equal(values(path), pixels[:, :, 0].swapaxes(0, 1))
    assert opened(path).header.grid.spacing == (2, 1)


def test_sharded_zarr_is_read_unless_cut(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", noise(64, 64), version="0.5", shards=(32, 32))
    np.testing.assert_array_equal(values(path)[..., 0], noise(64, 64))
    cut(path / "0/c/1/1")
    assert "damaged" in refusal(path)


@pytest.mark.parametrize(("version", "chunk"), [("0.4", "0/1.1"), ("0.5", "0/c/1/1")])
def test_zarr_chunk_may_be_missing_but_not_garbled(tmp_path, version, chunk):
    pixels = noise(32, 32)
    path = write_zarr(tmp_path / "a.zarr", pixels, version=version, fill_value=7)
    for damage in (cut, lambda file: file.write_bytes(b"garbled" * 9), lambda file: file.write_bytes(b"")):
        damage(path / chunk)
        assert "damaged" in refusal(path)
    np.testing.assert_array_equal(samples(opened(path).window(np.s_[0:16, 0:32])).values[..., 0], pixels[:16])
    (path / chunk).unlink()
    pixels[16:, 16:] = 7
    np.testing.assert_array_equal(values(path)[..., 0], pixels)


@pytest.mark.parametrize("target", ["../b.zarr/0", "/b.zarr/0", "nowhere://b.zarr/0"])
def test_zarr_metadata_may_not_point_outside(tmp_path, target):
    write_zarr(tmp_path / "b.zarr", noise(20, 20))
    metadata = write_zarr(tmp_path / "a.zarr", noise(20, 20)) / ".zattrs"
    metadata.write_text(metadata.read_text().replace('"path": "0"', f'"path": "{target}"'))
    assert "points outside" in refusal(metadata.parent)


def test_an_address_is_refused():
    assert "only local files" in refusal("nowhere://a.zarr")  # no library knows this scheme, so none could follow it


def test_zarr_refusals_name_their_cause(tmp_path):
    assert "3 time points" in refusal(write_zarr(tmp_path / "time.zarr", noise(3, 20, 20), "tyx"))
    assert "OME-Zarr 0.9" in refusal(write_zarr(tmp_path / "new.zarr", noise(20, 20), version="0.9"))
    zarr.open_group(tmp_path / "plate.zarr", mode="w").attrs["ome"] = {"plate": {}}
    assert "plate" in refusal(tmp_path / "plate.zarr")
    zarr.create_array(tmp_path / "bare.zarr", data=noise(20, 20))
    assert "no OME-Zarr metadata" in refusal(tmp_path / "bare.zarr")
    path = write_zarr(tmp_path / "a.zarr", noise(20, 20))
    metadata = path / "0/.zarray"
    metadata.write_text(json.dumps({**json.loads(metadata.read_text()), "compressor": {"id": "pickle"}}))
    assert "'pickle'" in refusal(path)
    cut(path / ".zattrs")
    assert ".zattrs: it is damaged" in refusal(path)


def test_bioformats2raw_holds_one_image_or_is_refused(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.open_group(path, mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    write_zarr(path / "0", noise(20, 20))
    np.testing.assert_array_equal(values(path)[..., 0], noise(20, 20))
    write_zarr(path / "1", noise(20, 20))
    assert "2 images" in refusal(path)


def test_zarr_labels_are_masks_and_regions(tmp_path):
    pixels = noise(40, 40)
    labels = np.zeros((40, 40), np.uint32)
    labels[:20, :30], labels[22:, 5:] = 1, 2
    path = write_zarr(tmp_path / "a.zarr", pixels, scale=[0.5, 0.5])
    add_labels(path, ["cells"], labels, scale=[0.5, 0.5])
    expected = tk.extract([pixels], "lbp", masks=[labels]).filter(like="lbp").to_numpy()
    for mask in (path, path / "labels", path / "labels/cells"):
        np.testing.assert_array_equal(tk.extract(path, "lbp", masks=mask).filter(like="lbp"), expected)
    assert len(tk.extract(path, "lbp", regions=path / "labels")) == 2
    add_labels(path, ["cells", "nuclei"], labels, scale=[0.5, 0.5], outer=[{"translation": [4, 0]}])
    assert "2 label images" in refusal(path, as_numbers=True)
    assert "translation differs" in refusal(path / "labels/cells", as_numbers=True)


def test_zarr_is_one_image_in_a_folder_a_manifest_and_the_cache(tmp_path):
    path = write_zarr(tmp_path / "data/rough/a.zarr", noise(32, 32))
    write_zarr(tmp_path / "data/smooth/b", noise(32, 32, top=9), version="0.5")
    assert found(tmp_path / "data") == ["rough/a.zarr", "smooth/b"]
    (tmp_path / "list.csv").write_text("path\ndata/rough/a.zarr\ndata/smooth/b\n")
    before = tk.extract(tmp_path / "data", "lbp").filter(like="lbp").to_numpy()
    np.testing.assert_array_equal(tk.extract(tmp_path / "list.csv", "lbp").filter(like="lbp"), before)
    assert str(path / "0/1.1") in files_read(path)
    zarr.open_array(path / "0")[16:, 16:] = 3
    after = tk.extract(tmp_path / "data", "lbp").filter(like="lbp").to_numpy()
    assert (after != before).any(axis=1).tolist() == [True, False]
    for given in (path, tmp_path / "data", tmp_path / "list.csv"):
        with pytest.raises(InputError, match="also an input"), claim_output(path / "0/1.1", inputs=[given]):
            pass


def write_czi(path, tiles, **metadata):
    with czi.create_czi(str(path)) as file:
        for pixels, options in tiles:
            file.write(np.ascontiguousarray(pixels), **options)
        file.write_metadata(**metadata)
    return path


def test_czi_stack_is_a_volume_with_named_channels(tmp_path):
    pixels = noise(3, 20, 30, 2, dtype=np.uint16, top=4096)
    tiles = [(pixels[z, ..., c], {"plane": {"Z": z + 4, "C": c}}) for z in range(3) for c in range(2)]
    sizes = {"scale_x": 0.25e-6, "scale_y": 0.5e-6, "scale_z": 2e-6}
    image = opened(write_czi(tmp_path / "a.czi", tiles, channel_names={0: "DAPI", 1: "GFP"}, **sizes))
    assert image.header.names == ("DAPI", "GFP")
    assert (image.header.grid.spacing, image.header.grid.unit) == ((2, 0.5, 0.25), "µm")
    np.testing.assert_array_equal(samples(image).values, pixels)
    box = np.s_[1:3, 5:9, 7:30]
    np.testing.assert_array_equal(image.window(box).read([1]).values, pixels[box][..., 1:])


@pytest.mark.parametrize(("bands", "dtype"), [(3, np.uint8), (1, np.uint16), (1, np.float32)])
def test_czi_mosaic_is_rgb_and_hides_what_was_not_scanned(tmp_path, bands, dtype):
    tile = noise(20, 20, bands, dtype=dtype)
    tile[0, 0] = 0  # a black pixel that was scanned counts
    tiles = [(tile[..., ::-1], {"location": corner}) for corner in ((-20, 100), (0, 120))]
    pixels, hidden = samples(opened(write_czi(tmp_path / "a.czi", tiles)))
    np.testing.assert_array_equal(pixels[20:, 20:], tile)
    np.testing.assert_array_equal(hidden, np.kron([[0, 1], [1, 0]], np.ones((20, 20))))


def test_czi_refusals_name_their_cause(tmp_path):
    tile = noise(64, 64)
    assert "2 scenes" in refusal(write_czi(tmp_path / "s.czi", [(tile, {"scene": n}) for n in range(2)]))
    assert "2 time points" in refusal(write_czi(tmp_path / "t.czi", [(tile, {"plane": {"T": n}}) for n in range(2)]))
    path = write_czi(tmp_path / "a.czi", [(tile, {})])
    cut(path)
    assert "damaged" in refusal(path)


def test_real_czi_and_zarr(data):
    plane = opened(data / "ordinary/plane.czi")
    assert (plane.header.shape, plane.header.names) == ((325, 475), ("Bright",))
    assert 0.01 < plane.header.grid.spacing[0] < 10
    assert samples(plane).values.astype("<u2").tobytes() in (data / "ordinary/plane.czi").read_bytes()
    expected = zarr.open_array(data / "ordinary/synthetic.zarr/0", mode="r")[:]
    np.testing.assert_array_equal(tk.read_image(data / "ordinary/synthetic.zarr"), expected)


def test_real_nd2(data, tmp_path):
    original = data / "ordinary/cluster.nd2"
    assert "3 time points" in refusal(original)
    count = "uiCount\0".encode("utf-16-le")
    path = tmp_path / "first.nd2"  # the same file, with a time loop of one step
    path.write_bytes(original.read_bytes().replace(count + struct.pack("<I", 3), count + struct.pack("<I", 1)))
    header = opened(path).header
    assert header.grid.spacing == pytest.approx((0.5, 0.167809, 0.167809))
    assert len(header.names) == 2 and all(header.names)
    np.testing.assert_array_equal(values(path), np.moveaxis(nd2.imread(original)[0], 1, -1))
    cut(path)
    assert refusal(path).endswith("cut short or damaged: the index at its end is missing")


def test_a_slide_that_is_cut_before_its_first_page_says_so(data, tmp_path):
    path = tmp_path / "a.svs"
    path.write_bytes((data / "ordinary/skin.svs").read_bytes())
    cut(path)
    assert refusal(path).endswith("it is cut short")


def test_a_zarr_image_without_labels_is_no_mask(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", noise(20, 20) / 255)
    assert "holds no label image" in refusal(path, as_numbers=True)


def test_envi_bands_have_their_own_names_but_for_an_old_model(tmp_path):
    noise(20, 30, 3).tofile(tmp_path / "a.img")
    layout = "samples = 30\nlines = 20\nbands = 3\ndata type = 1\ninterleave = bip"
    bands = "band names = {a,\n B, c}\nwavelength = {450,550,650}\nwavelength units = Nanometers"
    (tmp_path / "a.hdr").write_text(f"ENVI\n{layout}\n{bands}\n")
    assert opened(tmp_path / "a.img").header.names == ("a", "B", "c")
    old = Reading(rules=ChannelRules(stored_values=True))
    assert open_image(tmp_path / "a.img", old).header.names[1] == "B (550 Nanometers)"


@pytest.mark.parametrize("name", ["a.dat", "a.bsq", "a.bil", "a.bip", "a.raw", "a.img", "a"])
def test_envi_is_found_and_read_unless_cut(tmp_path, name):
    pixels = noise(20, 30, 5, dtype="<u2")
    pixels[0, 0, :2] = (int.from_bytes(b"BM", "little") if "." in name else 8, 0)  # as a BMP or a bare DICOM starts
    pixels.tofile(tmp_path / name)
    layout = "samples = 30\nlines = 20\nbands = 5\ndata type = 12\ninterleave = bip\nbyte order = 0"
    (tmp_path / "a.hdr").write_text(f"ENVI\n{layout}\n")
    (tmp_path / "notes.dat").write_text("no image")
    assert found(tmp_path) == [name]
    np.testing.assert_array_equal(values(tmp_path / name), pixels)
    cut(tmp_path / name, 0.9)
    assert "cut short" in refusal(tmp_path / name)


def test_slides_are_found(tmp_path):
    pixels = noise(32, 32)
    tifffile.imwrite(tmp_path / "a.bif", pixels)
    tifffile.imwrite(tmp_path / "a.scn", pixels)
    # An NDPI is a TIFF with 64-bit offsets, whose upper halves follow the tags.
    tags = {256: 32, 257: 32, 258: 8, 259: 1, 262: 1, 273: 12, 278: 32, 279: pixels.size}
    entries = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(8 + 4 * len(tags))
    (tmp_path / "a.ndpi").write_bytes(b"II*\0" + struct.pack("<Q", 12 + pixels.size) + pixels.tobytes() + directory)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(values(path)[..., 0], pixels)
    assert found(tmp_path) == ["a.bif", "a.ndpi", "a.scn"]


def write_scn(path, *pictures):
    images = "".join(
        f'<image name="{n}"><pixels><dimension r="0" ifd="{n}"/></pixels></image>' for n in range(len(pictures))
    )
    with tifffile.TiffWriter(path) as file:
        file.write(pictures[0], description=f"<scn><collection>{images}</collection></scn>", metadata=None)
        for picture in pictures[1:]:
            file.write(picture, metadata=None)
    return path


def test_scn_is_never_measured_by_its_overview(tmp_path):
    overview, scan = noise(16, 16, 3), noise(64, 64, 3)
    assert np.array_equal(tk.read_image(write_scn(tmp_path / "a.scn", overview, scan)), scan)
    assert "2 separate scans" in refusal(write_scn(tmp_path / "b.scn", overview, scan, scan))


def test_bif_that_needs_stitching_is_refused(tmp_path):
    joints = b'<EncodeInfo><TileJointInfo OverlapX="24" OverlapY="0"/></EncodeInfo>'
    tifffile.imwrite(tmp_path / "a.bif", noise(32, 32, 3), extratags=[(700, "B", len(joints), joints)])
    assert "overlap" in refusal(tmp_path / "a.bif")


@pytest.mark.parametrize(
    ("name", "advice"), [("a.lif", "bfconvert"), ("a.vsi", "QuPath"), ("a.NEF", "darktable"), ("a.mp4", "ffmpeg")]
)
def test_unread_format_is_named_with_advice(tmp_path, caplog, name, advice):
    tifffile.imwrite(tmp_path / name, noise(20, 20))  # some of them start with a preview in TIFF
    assert advice in refusal(tmp_path / name)
    with pytest.raises(InputError, match=advice):
        tk.extract(tmp_path, "lbp")
    Image.fromarray(noise(20, 20)).save(tmp_path / "b.png")
    assert len(tk.extract(tmp_path, "lbp")) == 1
    assert advice in caplog.text


def test_unread_format_is_known_under_another_ending(tmp_path):
    (tmp_path / "a.tif").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(200))
    assert "HDF5" in refusal(tmp_path / "a.tif")


def test_pngs_import_no_other_reader(tmp_path):
    Image.fromarray(noise(20, 20)).save(tmp_path / "a.png")
    script = "import sys, texturekit; texturekit.extract(sys.argv[1], 'lbp'); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    modules = set(result.stdout.split())
    assert "cv2" in modules
    assert not modules & {"pillow_heif", "imagecodecs", "zarr", "numcodecs", "nd2", "pylibCZIrw"}
