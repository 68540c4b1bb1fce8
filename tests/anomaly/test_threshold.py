"""The threshold: the rate that it keeps, and changing it without training again."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import texturekit as tk
from texturekit.anomaly.threshold import HeldOutScores, tail_exponent
from texturekit.models.file import read_model, save_model
from texturekit.studies.synthetic import good_part, paste_flaw

SAVED = Path(__file__).with_name("saved") / "parts.tkm"


def parts(count, shape=(96, 96), seed=0):
    rng = np.random.default_rng(seed)
    return [good_part(rng, shape) for _ in range(count)]


def flagged(detector, images):
    return np.mean(detector.predict(images) == -1)


def saved_and_loaded(model, folder):
    save_model(model, folder / "model.tkm")
    return tk.load_model(folder / "model.tkm")


def whole_images(peaks, areas, tail):
    return HeldOutScores(peaks, areas, np.zeros(len(peaks), int), np.array(len(peaks)), np.array(tail))


@pytest.fixture(scope="module")
def detector():
    return tk.DefectDetector(jobs=1).fit(parts(80))


@pytest.mark.parametrize("n_images", [3, 19, 200])
def test_the_threshold_keeps_its_rate_at_any_size_where_peaks_follow_the_law(n_images):
    rng = np.random.default_rng(0)
    tail = 0.2
    areas = np.array([64, 1024])
    passed = []
    for _ in range(300):
        blocks = 2 * rng.exponential(size=(n_images, 64)) ** -tail  # Fréchet's law
        scores = whole_images(blocks.max(axis=1), np.full(n_images, 64), tail_exponent(blocks.ravel()))
        limits = np.array([scores.threshold(0.05).for_image((8, 8), area) for area in areas])
        passed.append(1 - np.exp(-areas * (limits / 2) ** (-1 / tail)))
    np.testing.assert_allclose(np.mean(passed, axis=0), 0.05, atol=0.025)


def test_the_threshold_follows_peaks_that_grow_faster_than_by_chance():
    rng = np.random.default_rng(0)
    areas = np.repeat([1e4, 1e5], 500)
    peaks = 2 * rng.exponential(size=1000) ** -0.1 * (areas / 1e4) ** 0.3
    threshold = whole_images(peaks, areas, 0.1).threshold(0.05)
    for area in (1e4, 1e5):
        assert 0.03 <= np.mean(peaks[areas == area] > threshold.for_image((99, 99), area)) <= 0.07


def test_new_good_images_are_flagged_at_the_rate_asked_for(detector, tmp_path):
    good = parts(400, seed=1)
    assert 0.01 <= flagged(detector, good) <= 0.09
    assert 0.2 <= flagged(saved_and_loaded(detector.model_.with_false_alarms("30%"), tmp_path), good) <= 0.4


def test_good_strips_are_flagged_no_more_often_and_a_flaw_in_one_is_found(detector):
    good = parts(25, (300, 300), seed=1)
    rates = []
    for width in (16, 17, 20, 24, 25, 32):
        rates.append(flagged(detector, [image[100 : 100 + width] for image in good]))
        rates.append(flagged(detector, [image[:, 100 : 100 + width] for image in good]))
    assert np.mean(rates) <= 0.07
    holed = parts(10, (24, 300), seed=1)
    for strip in holed:
        strip[8:16, 100:108] = 20
    assert flagged(detector, holed) == 1


def test_a_saved_model_takes_another_rate_as_if_it_were_trained_for_it(tmp_path):
    good = parts(20, (48, 48))
    loaded = saved_and_loaded(tk.DefectDetector().fit(good).model_, tmp_path)
    changed = saved_and_loaded(loaded.model_.with_false_alarms(0.2), tmp_path)
    trained = tk.DefectDetector(false_alarms=0.2).fit(good)
    images = parts(3, seed=1) + parts(1, (16, 96), seed=1)
    assert changed.false_alarms == 0.2
    np.testing.assert_array_equal(changed.score_samples(images), trained.score_samples(images))


@pytest.mark.parametrize("score", [0.3, 0.8, 2])
def test_a_chosen_score_becomes_the_unit_and_is_saved(detector, score, tmp_path):
    images = parts(3, seed=1) + parts(1, (16, 96), seed=1)
    for before in (detector, tk.load_model(SAVED)):
        after = saved_and_loaded(before.model_.with_threshold(score), tmp_path)
        assert after.offset_ == -1
        np.testing.assert_allclose(after.score_samples(images), before.score_samples(images) / score, rtol=1e-5)


def test_a_saved_offset_stays_on_top_of_another_rate(tmp_path):
    images = parts(2, (48, 48), seed=1)
    fitted = tk.DefectDetector().fit(parts(6, (48, 48)))
    fitted.offset_ = -1.5
    fitted.save(tmp_path / "lenient.tkm")
    loaded = tk.load_model(tmp_path / "lenient.tkm")
    assert loaded.offset_ == -1.5
    np.testing.assert_allclose(
        read_model(tmp_path / "lenient.tkm").threshold.peaks, 1.5 * fitted.model_.threshold.peaks
    )
    for rate in (0.3, 0.05):
        fitted.false_alarms = loaded.false_alarms = rate
        np.testing.assert_allclose(loaded.score_samples(images), fitted.score_samples(images), rtol=1e-5)


@pytest.mark.parametrize("offset", [np.nan, 0, 1.2, -np.inf])
def test_an_offset_that_is_not_below_zero_is_refused(offset, tmp_path):
    loaded = tk.load_model(SAVED)
    loaded.offset_ = offset
    images = parts(1)
    calls = {"predict": images, "decision_function": images, "inspect": images[0], "save": tmp_path / "model.tkm"}
    for method, argument in calls.items():
        with pytest.raises(tk.InputError, match="must be a number below 0"):
            getattr(loaded, method)(argument)


def test_a_threshold_that_cannot_be_set_is_refused(detector):
    with pytest.raises(tk.InputError, match="without held-out scores; train it again"):
        tk.load_model(SAVED).model_.with_false_alarms(0.01)
    with pytest.raises(tk.InputError, match="false alarms must be a share"):
        detector.model_.with_false_alarms(5)
    for score in (0, -0.8, np.nan):
        with pytest.raises(tk.InputError, match="above 0"):
            detector.model_.with_threshold(score)


def test_good_images_in_two_subfolders_find_about_as_much_as_in_one(tmp_path, caplog):
    rng = np.random.default_rng(0)
    for number, image in enumerate(parts(40, (64, 64))):
        folder = tmp_path / "good" / ("monday", "tuesday")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"{number}.png"), image)
    cracked = [paste_flaw(image, "crack", rng)[0] for image in parts(20, (64, 64), seed=1)]
    by_day = tk.DefectDetector().fit(tmp_path / "good")
    assert "extrapolated" not in caplog.text
    assert flagged(by_day, cracked) >= 0.9
