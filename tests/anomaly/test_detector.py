"""The detector in Python. Its flaws are synthetic."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from sklearn.base import clone, is_outlier_detector
from sklearn.exceptions import NotFittedError

import texturekit as tk
from texturekit.anomaly.scanning import tile_places
from texturekit.dataset.copies.relations import find_relations
from texturekit.dataset.copies.thumbnails import thumbnail
from texturekit.image.image import as_image
from texturekit.models.archive import read_archive, write_archive
from texturekit.studies.synthetic import good_part, paste_flaw

SAVED = Path(__file__).with_name("saved") / "parts.tkm"


def parts(count, shape=(96, 96), seed=0):
    rng = np.random.default_rng(seed)
    return [good_part(rng, shape) for _ in range(count)]


def flawed(images, kind="crack"):
    rng = np.random.default_rng(0)
    return [paste_flaw(image, kind, rng)[0] for image in images]


def flagged(detector, images, **options):
    return np.mean(detector.predict(images, **options) == -1)


@pytest.fixture(scope="module")
def detector():
    return tk.DefectDetector(jobs=1).fit(parts(40))


def test_it_follows_the_protocol_of_outliers(detector):
    images = parts(2, seed=1) + flawed(parts(2, seed=2))
    assert is_outlier_detector(detector)
    assert detector.predict(images).tolist() == [1, 1, -1, -1]
    np.testing.assert_array_equal(detector.decision_function(images), detector.score_samples(images) - detector.offset_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(detector)).predict(images), detector.predict(images))
    with pytest.raises(NotFittedError):
        clone(detector).predict(images)


@pytest.mark.parametrize("kind", ["blot", "crack", "foreign", "scratch", "stain"])
def test_the_heat_peaks_on_the_flaw(detector, kind):
    image, mask = paste_flaw(parts(1, (101, 150), seed=3)[0], kind, np.random.default_rng(1))
    heat = detector.heatmap(image)
    assert heat.shape == image.shape
    assert heat.max() > 1
    assert np.hypot(*(np.argwhere(mask) - np.unravel_index(heat.argmax(), heat.shape)).T).min() < 8


def test_false_alarms_stay_rare_at_other_sizes_and_under_masks(detector):
    assert flagged(detector, parts(100, seed=1)) <= 0.1
    for shape in ((48, 48), (300, 300), (48, 1500)):
        assert flagged(detector, parts(40, shape, seed=1)) <= 0.1
    disc = np.hypot(*(np.indices((96, 96)) - 48)) < 40
    assert flagged(detector, parts(100, seed=1), masks=[disc] * 100) <= 0.1
    assert np.array_equal(np.isnan(detector.heatmap(parts(1)[0], disc)), ~disc)


def test_a_higher_rate_gives_more_false_alarms(detector):
    assert 0.15 < flagged(tk.DefectDetector(false_alarms="40%").fit(parts(40)), parts(100, seed=1)) < 0.6


@pytest.mark.parametrize(("count", "side"), [(1, 96), (3, 96), (20, 32)])
def test_few_or_tiny_good_images_are_enough(count, side, caplog):
    detector = tk.DefectDetector().fit(parts(count, (side, side)))
    assert ("extrapolated" in caplog.text) == (count < 19)
    assert flagged(detector, parts(100, seed=1)) <= 0.1
    assert flagged(detector, flawed(parts(5, seed=1))) == 1


def test_copies_count_once_towards_the_threshold_and_a_group_counts_its_images(caplog):
    images = parts(8, (64, 64))
    tk.DefectDetector().fit([*images, *map(np.flipud, images), *map(np.fliplr, images)], groups=np.arange(24) % 8 // 2)
    assert "there are 8;" in caplog.text


def test_the_parts_of_each_product_are_spread_over_the_folds(caplog):
    rng = np.random.default_rng(0)
    good = [product + rng.normal(0, 1, product.shape) for product in parts(3, (64, 64)) for _ in range(20)]
    tk.DefectDetector().fit(good)
    assert not caplog.text  # three groups would be too few for the threshold


def test_parts_in_one_fixture_are_not_taken_for_copies(caplog):
    y, x = np.indices((128, 128)) / 2
    washer = np.where(abs(np.hypot(y - 30, x - 35) - 18) < 8, 160, 60) + 30 * ((x < 20) & (y > 45))
    *good, scratched = washer + np.random.default_rng(0).normal(0, 3, (25, 128, 128))
    thumbnails = np.stack([thumbnail(as_image(image)) for image in good])
    for count in (3, 8, 24):
        assert find_relations(np.empty((count, 0)), thumbnails[:count]).copy_of.tolist() == list(range(count))
    detector = tk.DefectDetector().fit(good[4:])
    assert not caplog.text
    scratched[20:28, 60:80] -= 30
    assert flagged(detector, good[:4]) <= 0.25
    assert flagged(detector, [scratched]) == 1
    tk.DefectDetector().fit([good[0], good[0].copy(), good[0][::-1]])
    assert "there is 1;" in caplog.text


def test_a_large_image_is_scanned_in_tiles_that_leave_no_seam(detector):
    [strip] = parts(1, (1400, 80), seed=1)
    seam = tile_places(strip.shape)[1].core[0].start
    assert detector.heatmap(strip).max() < 1
    strip[seam - 4 : seam + 4, 30:38] = 40
    heat = detector.heatmap(strip)
    assert heat[seam - 2, 34] > 1 < heat[seam + 2, 34]
    assert heat[: seam - 64].max() < 1


@pytest.mark.parametrize("learnt", [16, 21, 40, 63, 64])
def test_cores_cover_an_axis_once_on_whole_cells(learnt):
    for length in (*range(16, 140), 1280, 1281, 5000):
        tiles = [(tile.box[0], tile.core[0]) for tile in tile_places((length, 16), (learnt, 64))]
        assert [core.start for _, core in tiles] + [length] == [0] + [core.stop for _, core in tiles]
        assert all(box.start % 8 == core.start % 8 == 0 for box, core in tiles)
        assert all(box.start <= core.start < core.stop <= box.stop for box, core in tiles)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (lambda part: 1000 + part * 1e-4, {}),
        (lambda part: np.stack([part * np.uint16(band + 1) for band in range(14)]), {"channel_axis": 0}),
    ],
    ids=["heights", "bands"],
)
def test_other_kinds_of_pixel(form, options):
    detector = tk.DefectDetector(**options).fit(list(map(form, parts(6, (64, 64)))))
    good = parts(4, (64, 64), seed=1)
    assert detector.predict(list(map(form, good + flawed(good)))).tolist() == [1] * 4 + [-1] * 4


def test_a_stain_of_equal_brightness_shows_in_colour():
    *good, stained = [np.dstack([part, 0.8 * part, 0.6 * part]) for part in parts(12, (64, 64))]
    detector = tk.DefectDetector().fit(good[1:])
    stained[20:36, 20:36] *= [0.8, 1, 1.25]
    assert detector.predict([good[0], stained]).tolist() == [1, -1]


def test_the_channels_of_most_images_are_learnt_and_an_odd_image_is_named(tmp_path):
    grey = parts(9, (32, 32))
    colour = np.dstack(parts(3, (32, 32), seed=1))
    bands = str(tmp_path / "bands.tif")
    tifffile.imwrite(bands, np.dstack(grey[:5]), photometric="minisblack", planarconfig="contig")
    failed = []
    images = [bands, *grey[1:], colour, *flawed(grey[:1])]
    result = tk.evaluate(
        images, ["good"] * 10 + ["crack"], defects=True, on_failure=lambda *named: failed.append(named)
    )
    assert failed == [(bands, "it has 5 bands, and the other images have one grey channel; choose some with --band")]
    assert (result.n_train + result.n_good, result.n_defective, result.n_groups) == (9, 1, 10)
    assert result.to_frame().sort_index()["path"].iloc[-1] == "image 10"
    assert tk.DefectDetector().fit([*grey, colour]).model_.scanner.extractor.channels.kind == "rgb"


def test_the_mask_value_of_training_holds_only_where_there_are_masks():
    images = parts(3, (32, 64))
    labels = np.repeat([[1, 2]], 32, axis=1).repeat(32, axis=0)
    detector = tk.DefectDetector(mask_value=2).fit(images, masks=[labels] * 3).set_params(mask_value=None)
    assert np.array_equal(np.isnan(detector.heatmap(images[0], labels)), labels == 1)
    assert not np.isnan(detector.heatmap(images[0])).any()


def test_threads_change_no_bit_of_the_model(detector, tmp_path):
    detector.save(tmp_path / "one.tkm")
    tk.DefectDetector(jobs=3).fit(parts(40)).save(tmp_path / "three.tkm")
    assert (tmp_path / "one.tkm").read_bytes() == (tmp_path / "three.tkm").read_bytes()
    images = parts(3, seed=1)
    np.testing.assert_array_equal(
        tk.load_model(tmp_path / "one.tkm").score_samples(images), detector.score_samples(images)
    )


def test_the_network_joins_in_and_is_saved_by_its_hash(tmp_path):
    detector = tk.DefectDetector("deep").fit(parts(6, (32, 32)))
    images = parts(1, (32, 32), seed=1) + flawed(parts(1, (32, 32), seed=2))
    assert detector.predict(images).tolist() == [1, -1]
    detector.save(tmp_path / "m.tkm")
    np.testing.assert_array_equal(
        tk.load_model(tmp_path / "m.tkm").score_samples(images), detector.score_samples(images)
    )
    archive = read_archive(tmp_path / "m.tkm")
    archive.document["weights_sha256"] = "0" * 64
    write_archive(archive, tmp_path / "m.tkm")
    with pytest.raises(tk.InputError, match="other weights"):
        tk.load_model(tmp_path / "m.tkm")


def test_a_model_of_an_earlier_release_scores_the_same():
    y, x = np.indices((70, 90))
    waves = 120 + 6 * np.sin(1.1 * y + np.sin(x / 9)) + 2 * np.sin(x * y)
    holed = np.where(np.hypot(y - 30, x - 50) < 5, 50, waves)
    np.testing.assert_allclose(-tk.load_model(SAVED).score_samples([waves, holed]), [1.6669, 3.3072], rtol=1e-3)


@pytest.mark.parametrize(
    "damage",
    [
        lambda archive: archive.arrays.pop("grain"),
        lambda archive: archive.arrays["grain"].update(zone_distances=np.ones(3, np.float32)),
        lambda archive: archive.arrays["threshold"].update(peak=np.array(np.nan)),
        lambda archive: archive.document.update(channels={"kind": "rgb", "numbers": [], "names": []}),
        lambda archive: archive.document.update(token_side=0.01),
        lambda archive: archive.document.update(largest=[0, 0]),
    ],
)
def test_a_damaged_model_is_refused(damage, tmp_path):
    archive = read_archive(SAVED)
    damage(archive)
    write_archive(archive, tmp_path / "m.tkm")
    with pytest.raises(tk.InputError, match="damaged"):
        tk.load_model(tmp_path / "m.tkm")


@pytest.mark.parametrize(
    ("options", "images", "message"),
    [
        ({"features": "glcm"}, parts(2), "default features or with deep"),
        ({"false_alarms": 5}, parts(2), "such as 0.05 or 5%"),
        ({"weights": "facebook/dinov2-base"}, parts(2), "no effect"),
        ({}, parts(2, (15, 99)), "image 0: it is too small"),
        ({}, [np.full((32, 32), np.nan)], "too few of its pixels count"),
        ({}, [], "no images"),
    ],
)
def test_refusals(options, images, message):
    with pytest.raises(tk.InputError, match=message):
        tk.DefectDetector(**options).fit(images)


def test_good_images_in_two_groups_find_about_as_much_as_in_none():
    rng = np.random.default_rng(0)
    good = [good_part(rng, (64, 64)) for _ in range(40)]
    cracked = [paste_flaw(good_part(rng, (64, 64)), "crack", rng)[0] for _ in range(20)]
    plain, by_day = (tk.DefectDetector().fit(good, groups=groups) for groups in (None, np.arange(40) // 20))
    found = [np.count_nonzero(detector.predict(cracked) == -1) for detector in (plain, by_day)]
    assert found[0] >= 15 and abs(found[0] - found[1]) <= 2
    assert by_day.model_.threshold.peaks[0] < 1.25 * plain.model_.threshold.peaks[0]
