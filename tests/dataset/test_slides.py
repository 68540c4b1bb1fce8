"""Slides and huge scenes: boxes give what the whole image gives, levels, blank glass, and the parts of a mask."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from scipy import ndimage

import texturekit as tk
from texturekit._core.errors import InputError
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import measure_samples
from texturekit.dataset.running import large, measuring
from texturekit.dataset.running.runner import Runner
from texturekit.features.request import Request
from texturekit.image import planes
from texturekit.image.channels import ChannelRules
from texturekit.image.image import as_image
from texturekit.image.resampling import resample
from texturekit.io.images.reading import Reading
from texturekit.io.labels import regions
from texturekit.io.rasters import Raster, load_image
from texturekit.io.slides import open_tissue, tissue_cells
from texturekit.io.sources import Source
from texturekit.segment.windows import measure_windows, resampling_steps, window_averaging

APERIO = "Aperio Image Library\n|AppMag = 20|MPP = 0.5"


def read_in_boxes(monkeypatch):
    """Make a small file take every path that a huge one takes."""
    monkeypatch.setattr("texturekit.io.images.stored.SMALL_SAMPLES", 0)
    monkeypatch.setattr(measuring, "_MOST_HELD", 0)
    monkeypatch.setattr(regions, "_MOST_HELD", 0)
    monkeypatch.setattr(regions, "_LEAST_ROWS", 23)
    monkeypatch.setattr(regions, "STRIP_PIXELS", 2000)
    monkeypatch.setattr(large, "BATCH_PIXELS", 3000)
    monkeypatch.setattr(large, "_MOST_SHARED", 6000)
    monkeypatch.setattr(planes, "_BLOCK", 50)


def pieces_of(source, request):
    cutter = measuring.open_source(source, request)
    if cutter.regions is None and cutter.tile is None:
        return cutter, [(None, cutter.whole().trimmed())]
    return cutter, [piece for _, cut in cutter.batches() for piece in cut()]


def write_polygons(path, rings):
    features = [{"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[*r, r[0]]]}} for r in rings]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


def write_slide(path, *levels, mpp=0.5):
    with tifffile.TiffWriter(path) as tiff:
        for pixels in (levels[0], levels[0][::16, ::16], *levels[1:]):  # the second page is a thumbnail
            tile = (128, 128) if any(pixels is level for level in levels) else None
            tiff.write(pixels, tile=tile, description=APERIO.replace("0.5", str(mpp)), metadata=None)
    return str(path)


def tissue_on_glass(colour, contrast, glass=(241, 242, 240), seed=0):
    """A disc of tissue on a slide of 1536², and where it is."""
    rng = np.random.default_rng(seed)
    disc = cv2.circle(np.zeros((1536, 1536), np.uint8), (600, 700), 400, 1, -1) > 0
    nuclei = cv2.GaussianBlur(rng.normal(size=disc.shape), (0, 0), 5)
    tissue = np.array(colour) + (contrast * nuclei / nuclei.std())[..., None]
    pixels = np.where(disc[..., None], tissue, glass) + rng.normal(size=(*disc.shape, 1))
    return pixels.clip(0, 255).astype(np.uint8), disc


@pytest.mark.parametrize("seed", range(60))
def test_boxes_give_the_pieces_of_the_whole_image(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(90, 200, 2).tolist())

    def blobs(share):
        noise = cv2.GaussianBlur(rng.random(shape), (0, 0), 9)
        return noise > np.quantile(noise, 1 - share)

    pixels = rng.integers(0, 256, (*shape, 4), np.uint8)
    pixels[:70, :70, :3] = pixels[:70, :70, :1]  # boxes of this come back grey
    has_holes = seed % 3 == 0
    pixels[..., 3] = 255 * blobs(rng.choice([0.1, 0.8])) if has_holes else 255
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(32, 48), compression="zlib", extrasamples=["unassalpha"])
    mask = [None, blobs(0.7)][rng.integers(2)]
    rings = (rng.random((4, 3, 2)) * shape[::-1]).tolist()
    kinds = [None, None, blobs(0.4), ndimage.label(blobs(0.5))[0] * 3, write_polygons(tmp_path / "a.geojson", rings)]
    options = {"tile": [None, 16, 40][rng.integers(3)], "spacing": [None, None, 0.7, 2.3][rng.integers(4)]}
    if options["spacing"] and not has_holes and seed % 2:
        options["interpolation"] = "cubic"
    source = Source(str(tmp_path / "a.tif"), mask=mask, regions=kinds[rng.integers(5)])
    request = Request.of("glcm", voxel_size=1, **options)
    _, expected = pieces_of(source, request)
    read_in_boxes(monkeypatch)
    cutter, found = pieces_of(source, request)
    assert isinstance(cutter, large.BoxCutter)
    assert [origin for origin, _ in found] == [origin for origin, _ in expected]
    for (_, ours), (_, theirs) in zip(found, expected, strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert (ours.form, ours.grid.spacing) == (theirs.form, theirs.grid.spacing)
            np.testing.assert_array_equal(ours.valid, theirs.valid)
            np.testing.assert_array_equal(ours.pixels[ours.valid], theirs.pixels[theirs.valid])


@pytest.mark.parametrize("in_strips", [False, True])
def test_connected_parts_are_scipys(monkeypatch, in_strips):
    if in_strips:
        read_in_boxes(monkeypatch)
    mask = np.random.default_rng(0).random((130, 90)) < 0.38
    expected, count = ndimage.label(mask, np.ones((3, 3)))
    found = regions.load_regions(mask, as_image(mask))
    assert found.numbers.tolist() == list(range(1, count + 1))
    for position, box in enumerate(ndimage.find_objects(expected)):
        assert found.box(position) == box
        np.testing.assert_array_equal(found.cut(position)[1], expected[box] == position + 1)


@pytest.mark.parametrize("value", [np.uint8(255), np.uint8(1), True])
def test_a_mask_of_nuclei_gives_a_row_for_each(caplog, value):
    mask = np.tile(np.pad(np.full((12, 12), value), 4), (4, 7))
    sources = [Source(np.random.default_rng(0).integers(0, 256, mask.shape, np.uint8), regions=mask)]
    [rows] = Runner().measure(sources, Request.of("glcm"))
    assert [origin.region for origin in rows.origins] == list(range(1, 29))
    assert "each connected part is a region" in caplog.text
    [rows] = Runner().measure(sources, replace(Request.of("glcm"), rules=ChannelRules(stored_values=True)))
    assert len(rows.origins) == 1


def test_a_slide_past_the_limit_gives_a_row_for_each_polygon(tmp_path):
    import imagecodecs

    tile = imagecodecs.jpeg8_encode(np.random.default_rng(0).integers(0, 256, (512, 512, 3), np.uint8), level=5)
    path = str(tmp_path / "a.svs")
    options = {"dtype": "u1", "tile": (512, 512), "compression": "jpeg", "description": APERIO, "metadata": None}
    tifffile.imwrite(path, iter([tile] * 52**2), shape=(26624, 26624, 3), **options)
    rings = [[[x, x], [x + 90, x], [x, x + 90]] for x in range(500, 24500, 2000)]
    source = Source(path, regions=write_polygons(tmp_path / "a.geojson", rings))
    [rows] = Runner().measure([source], Request.of("glcm"), thumbnails=True)
    assert np.isfinite(rows.values).all(axis=1).tolist() == [True] * 12
    with pytest.raises(InputError, match=r"--tile 256, --regions or a smaller --mask"):
        list(Runner().measure([Source(path)], Request.of("glcm")))


@pytest.mark.parametrize(
    ("spacing", "old_model", "value", "side"),
    [
        (0.9, False, 10, 569),
        (0.99, False, 20, 512),
        (1.9, False, 10, 269),
        (4, False, 30, 128),
        (5, False, 20, 102),
        (9, False, 30, 57),
        (5, True, 10, 103),
    ],
)
def test_spacing_picks_the_level(tmp_path, spacing, old_model, value, side):
    levels = [np.full((1024 // 2**level,) * 2 + (3,), (10 + 10 * level, 0, 0), np.uint8) for level in range(3)]
    request = Request.of("glcm", spacing=spacing, voxel_size=0.5)
    request = replace(request, rules=ChannelRules(stored_values=old_model))
    source = Source(write_slide(tmp_path / "a.svs", *levels), mask=np.ones((1024, 1024), bool))
    image = measuring.open_source(source, request).whole()
    assert image.shape == (side, side)
    assert (image.pixels == (value, 0, 0)).all()


@pytest.mark.parametrize(
    ("colour", "contrast", "glass"),
    [((200, 120, 180), 30, (241, 242, 240)), ((234, 233, 237), 3, (241, 242, 240)), ((8, 25, 14), 8, (4, 4, 4))],
    ids=["stained", "pale", "fluorescent"],
)
def test_tissue_is_kept_and_glass_is_not(tmp_path, colour, contrast, glass):
    pixels, disc = tissue_on_glass(colour, contrast, glass)
    kept = cv2.resize(tissue_cells(write_slide(tmp_path / "a.svs", pixels)).view(np.uint8), disc.shape) > 0
    assert kept[disc].mean() > 0.99
    assert kept[~disc].mean() < 0.06
    assert tissue_cells(write_slide(tmp_path / "b.svs", pixels[430:970, 330:870])).all()  # all tissue


def test_the_edge_of_white_padding_is_not_tissue(tmp_path):
    pixels, _ = tissue_on_glass((200, 120, 180), 30)
    pixels[:, 1200:] = 254
    cells = tissue_cells(write_slide(tmp_path / "a.svs", pixels))
    assert not cells[:, 1100 // 16 :].any()


def test_only_a_slide_loses_its_glass(tmp_path, caplog):
    pixels, disc = tissue_on_glass((200, 120, 180), 30)
    slide = write_slide(tmp_path / "a.svs", pixels)
    tifffile.imwrite(tmp_path / "photo.tif", pixels, tile=(128, 128))
    request = Request.of("glcm", tile=128)

    def count(source, request=request):
        return sum(len(rows.origins) for rows in Runner().measure([source], request))

    assert count(Source(str(tmp_path / "photo.tif"))) == 144
    assert count(Source(slide, mask=np.ones_like(disc))) == 144
    assert count(Source(slide), replace(request, rules=ChannelRules(stored_values=True))) == 144
    assert "glass" not in caplog.text
    assert 29 <= count(Source(slide)) <= 37  # the disc is as large as 31 tiles
    assert "blank glass is not measured" in caplog.text


def test_a_pyramid_with_no_description_has_its_levels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(pixels, tile=(64, 64), subifds=1, metadata=None)
        tiff.write(pixels[::2, ::2], tile=(64, 64), subfiletype=1, metadata=None)
    assert list(Raster(str(tmp_path / "a.tif"), Reading()).levels) == [(256, 256), (128, 128)]


def test_learning_takes_a_sample_of_a_slides_tiles(tmp_path, monkeypatch, caplog):
    read_in_boxes(monkeypatch)
    monkeypatch.setattr("texturekit.dataset.running.runner.MOST_LEARNT_TILES", 10)
    request = Request.of("glcm", tile=128)
    dataset = load_dataset([write_slide(tmp_path / "a.svs", tissue_on_glass((200, 120, 180), 30)[0])], request=request)
    [every] = Runner().measure(dataset, request)
    [some] = Runner().measure(dataset, request, to_learn=True)
    row_of = {origin.tile: row for row, origin in enumerate(every.origins)}
    assert len(some.origins) == 10
    np.testing.assert_array_equal(some.values, every.values[[row_of[origin.tile] for origin in some.origins]])
    assert "10 tiles are taken at random" in caplog.text
    assert len(measure_samples(dataset, request, Runner()).values) == 10
    assert len(tk.extract(tmp_path / "a.svs", "glcm", tile=128)) == len(every.origins)


def stained(shape, blur=1.5, seed=0):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), blur)
    return (np.array([190, 120, 170]) + (15 * noise / noise.std())[..., None]).astype(np.uint8)


def quarter(pixels):
    rows, columns, _ = pixels.shape
    return np.rint(pixels.reshape(rows // 4, 4, columns // 4, 4, 3).mean(axis=(1, 3))).astype(np.uint8)


@pytest.mark.parametrize("in_boxes", [False, True])
@pytest.mark.parametrize("has_pyramid", [True, False])
@pytest.mark.parametrize(("extra", "mpp"), [(0, 0.5), (2, 0.5), (0, 0.499), (2, 0.51)])
def test_the_same_tissue_gives_the_same_tiles(tmp_path, monkeypatch, in_boxes, has_pyramid, extra, mpp):
    pixels = np.tile(stained((128, 128)), (4, 6, 1))
    base = np.pad(pixels, ((0, extra), (0, extra), (0, 0)), "edge")
    slide = write_slide(tmp_path / "a.svs", base, *[quarter(pixels)] * has_pyramid, mpp=mpp)
    if in_boxes:
        read_in_boxes(monkeypatch)
    _, pieces = pieces_of(Source(slide), Request.of("glcm", tile=32, spacing=2))
    assert len(pieces) == 24
    for _, tile in pieces:
        np.testing.assert_array_equal(tile.pixels, quarter(pixels)[:32, :32])
        assert tile.grid.spacing == pytest.approx((4 * mpp,) * 2, rel=0.005)


@pytest.mark.parametrize("spacing", [2.2, 2.5, 3, 4, 8.6])
def test_a_pyramid_does_not_change_a_slides_contrast(tmp_path, spacing):
    pixels = stained((1024, 1024))
    slides = [write_slide(tmp_path / "a.svs", pixels, quarter(pixels)), write_slide(tmp_path / "b.svs", pixels)]
    images = [measuring.open_source(Source(slide), Request.of("glcm", spacing=spacing)).whole() for slide in slides]
    with_pyramid, without = (np.diff(image.grey.pixels).std() for image in images)
    assert with_pyramid == pytest.approx(without, rel=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_a_slide_is_shrunk_by_area_averaging(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    halves = [3, 5, 4, 7, 9, 15][seed]  # the step, in half pixels
    pixels = rng.integers(1, 256, (*rng.integers(512, 540, 2), 4), np.uint8)
    known = rng.random(pixels.shape[:2]) < (0.8 if seed % 2 else 1)
    pixels[..., 3] = 255 * known
    mask = cv2.GaussianBlur(rng.random(known.shape), (0, 0), 5) > 0.5
    path = str(tmp_path / "a.svs")
    tifffile.imwrite(path, pixels, tile=(64, 64), extrasamples=["unassalpha"], description=APERIO, metadata=None)
    monkeypatch.setattr(planes, "_BLOCK", 200)
    plane = measuring.open_source(Source(path), Request.of("glcm", spacing=halves / 4))._plane
    found = plane.read(tuple(map(slice, (0, 0), plane.shape)), mask.__getitem__)

    def sums(values):
        values = values.astype(float).repeat(2, 0).repeat(2, 1)[: plane.shape[0] * halves, : plane.shape[1] * halves]
        for axis in (0, 1):
            values = np.add.reduceat(values, range(0, values.shape[axis], halves), axis)
        return values

    valid = sums(known & mask) >= sums(np.ones_like(mask)) / 2
    np.testing.assert_array_equal(found.valid, valid)
    means = sums(pixels[..., :3] * known[..., None])[valid] / sums(known)[valid, None]
    np.testing.assert_array_equal(found.pixels[valid], np.rint(means))


@pytest.mark.parametrize(("spacing", "level"), [(1.02, 0), (3.95, 1)])
def test_only_a_pyramid_is_taken_as_it_is(tmp_path, spacing, level):
    pixels = stained((256, 256))
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as tiff:
        tiff.write(pixels, tile=(32, 32), metadata=None)
        tiff.write(quarter(pixels), tile=(32, 32), subfiletype=1, metadata=None)
    tifffile.imwrite(tmp_path / "plain.tif", pixels)
    request = Request.of("glcm", spacing=spacing, voxel_size=1)

    def read(name, request=request):
        return measuring.open_source(Source(str(tmp_path / name)), request).whole().pixels

    np.testing.assert_array_equal(read("pyramid.tif"), [pixels, quarter(pixels)][level])
    interpolated = resample(load_image(pixels, request.reading), None, None, (spacing,), "linear").pixels
    np.testing.assert_array_equal(read("plain.tif"), interpolated)
    old_request = replace(request, rules=ChannelRules(stored_values=True))
    np.testing.assert_array_equal(read("pyramid.tif", old_request), interpolated)


def test_a_slides_windows_are_shrunk_as_its_tiles_are(tmp_path, caplog):
    pixels = stained((512, 512))
    slide = write_slide(tmp_path / "a.svs", pixels, quarter(pixels), mpp=0.499)
    request = Request.of("glcm", tile=32, spacing=2, interpolation="cubic")
    [rows] = Runner().measure([Source(slide)], request)
    assert "cubic interpolation is not used" in caplog.text
    raster = Raster(slide, request.reading, slide)
    settings = request.settings_for(raster.whole().form)
    assert resampling_steps(settings, raster).tolist() == [4, 4]
    found = measure_windows(
        raster.whole(), (128, 128), settings, [(0, 0), (0, 128)], window_averaging(settings, raster)
    )
    np.testing.assert_allclose(found, rows.values[:2])


@pytest.fixture
def square_on_glass(tmp_path):
    """A slide of 768², whose tissue ends in the middle of a cell on one side, and where that tissue is."""
    tissue = np.zeros((768, 768), bool)
    tissue[:400, 360:] = True
    return write_slide(tmp_path / "a.svs", np.where(tissue[..., None], stained(tissue.shape), np.uint8(242))), tissue


def test_the_rim_of_glass_is_one_to_two_cells_wide(square_on_glass):
    slide, _ = square_on_glass
    expected = np.zeros((48, 48), bool)
    expected[:26, 21:] = True
    np.testing.assert_array_equal(tissue_cells(slide), expected)


def test_maps_and_segmentation_leave_out_glass(square_on_glass, caplog):
    slide, tissue = square_on_glass
    kept = tissue_cells(slide).repeat(16, axis=0).repeat(16, axis=1)
    painted = np.zeros(tissue.shape, np.uint8)
    painted[100:300, 500:700] = 1
    painted[500:700, 100:300] = 2  # on glass
    model = tk.TextureClassifier().fit_painted(slide, painted, window=64)
    assert len(model.classes_) == 2
    assert (model.segment(slide, mask=np.ones_like(tissue))[0] >= 0).all()
    assert open_tissue(slide, Reading(rules=ChannelRules(stored_values=True))).mask is None
    assert "blank glass" not in caplog.text
    np.testing.assert_array_equal(model.segment(slide)[0] >= 0, kept)
    np.testing.assert_array_equal(np.isfinite(tk.texture_map(slide, features="contrast")["contrast"]), kept)
    assert caplog.text.count("blank glass is not measured") == 2
