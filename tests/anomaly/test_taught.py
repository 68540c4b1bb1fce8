"""Learning from defective images, and the map about a strong flaw."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import texturekit as tk
from texturekit.anomaly.energies import Surface
from texturekit.anomaly.feature_maps import mirrored_past_mask
from texturekit.anomaly.scanning import Scanner
from texturekit.studies.synthetic import good_part, paste_flaw


def parts(count, seed, shape=(96, 96)):
    rng = np.random.default_rng(seed)
    return [good_part(rng, shape) for _ in range(count)]


def with_faint_rings(images, seed):
    """A flaw of fine ripples, which no synthetic flaw resembles."""
    rng = np.random.default_rng(seed)
    flawed, masks = [], []
    for image in images:
        rows, columns = np.indices(image.shape) - rng.integers(20, 76, (2, 1, 1))
        masks.append(np.hypot(rows, columns) < 12)
        flawed.append(
            (image + image.std() / 9 * masks[-1] * np.cos(1.5 * np.hypot(rows, columns))).round().astype(image.dtype)
        )
    return flawed, masks


def auroc(detector, good, bad):
    return roc_auc_score([0] * len(good) + [1] * len(bad), -detector.score_samples([*good, *bad]))


def test_defective_images_are_learnt_and_saved_and_other_kinds_are_still_found(tmp_path):
    good = parts(24, 0)
    flawed, masks = with_faint_rings(parts(10, 1), 1)
    alone = tk.DefectDetector().fit(good)
    taught = tk.DefectDetector().fit([*good, *flawed], [1] * 24 + [-1] * 10, defect_masks=[None] * 24 + masks)
    new = parts(30, 2)
    new_flawed = with_faint_rings(parts(30, 3), 3)[0]
    assert auroc(taught, new, new_flawed) > auroc(alone, new, new_flawed) + 0.05
    cracked = [paste_flaw(image, "crack", np.random.default_rng(0))[0] for image in parts(20, 4)]
    assert auroc(taught, new, cracked) > auroc(alone, new, cracked) - 0.02
    taught.save(tmp_path / "taught.tkm")
    np.testing.assert_allclose(
        tk.load_model(tmp_path / "taught.tkm").score_samples(new_flawed), taught.score_samples(new_flawed), rtol=1e-5
    )


def test_flaws_with_no_mask_are_learnt_from_their_hottest_places():
    rng = np.random.default_rng(0)
    flawed = [paste_flaw(image, "crack", rng)[0] for image in parts(16, 1)]
    scanner = tk.DefectDetector().fit([*parts(12, 0), *flawed[:8]], [1] * 12 + [-1] * 8)
    only_taught = scanner.model_.scanner.blend._replace(synthetic=0, taught=100)
    scanner.model_ = replace(scanner.model_, scanner=replace(scanner.model_.scanner, blend=only_taught))
    assert auroc(scanner, parts(10, 2), flawed[8:]) > 0.95


@pytest.mark.parametrize("name", ["taught", "taught_5"], ids=["format 4", "format 5"])
def test_a_taught_detector_scores_as_when_it_was_saved(name):
    """Never regenerate these files."""
    folder = Path(__file__).with_name("saved")
    expected = np.load(folder / f"{name}.npz")
    scores = tk.load_model(folder / f"{name}.tkm").score_samples(list(expected["images"]))
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-3)


def test_an_empty_defect_mask_is_named(caplog):
    images = parts(5, 0)
    tk.DefectDetector().fit(images, [1] * 4 + [-1], defect_masks=[None] * 4 + [np.zeros((96, 96), bool)])
    assert "have an empty mask, and are learnt as if they had none: image 4" in caplog.text


def test_a_bad_defect_mask_is_numbered_by_its_place_in_the_data():
    with pytest.raises(tk.InputError, match=r"^image 3: "):
        tk.DefectDetector().fit(parts(5, 0), [1, -1, 1, -1, 1], defect_masks=[None] * 3 + [np.ones((9, 9), bool), None])


def test_an_image_with_no_mask_is_described_once(monkeypatch):
    *good, flawed = parts(4, 0)
    scanned = []
    blended = Scanner._blended

    def noting(scanner, maps):
        scanned.append(maps["detail"].valid.shape)
        return blended(scanner, maps)

    monkeypatch.setattr(Scanner, "_blended", noting)
    tk.DefectDetector().fit([*good, np.tile(flawed, (1, 2))], [1, 1, 1, -1])
    assert scanned.count((12, 24)) == 4  # itself, and three mirror images


def test_a_strong_flaw_does_not_warm_its_rows_and_columns():
    *good, image = parts(21, 0, (256, 256))
    detector = tk.DefectDetector().fit(good)
    flawed = image.copy()
    flawed[20:90, 20:150] //= 4
    heat = detector.heatmap(flawed)
    in_line = max(heat[20:90, 215:].max(), heat[170:, 20:150].max())
    assert heat.max() > 5 * in_line
    assert in_line < 1.5 * heat[170:, 200:].max()


def test_a_line_that_fills_half_its_row_does_not_warm_the_rest():
    *good, image = parts(21, 0, (128, 256))
    detector = tk.DefectDetector().fit(good)
    image[60:63, :150] //= 3
    heat = detector.heatmap(image)
    assert heat[60:63, :150].min() > 1
    assert heat[60:63, 215:].max() < 1


def test_a_defect_outside_the_mask_is_not_learnt_from_the_sound_part():
    images = parts(3, 0)
    right = np.tile(np.arange(96) >= 64, (96, 1))
    images[2] = np.ma.masked_array(images[2], right)
    with pytest.raises(tk.InputError, match="wholly outside"):
        tk.DefectDetector().fit(images, [1, 1, -1], defect_masks=[None, None, right])


def test_the_network_sees_a_mirror_image_past_a_mask():
    valid = np.tile(np.arange(8) < 3, (2, 1))
    planes = np.where(valid, np.arange(8), np.nan)[None]
    filled = mirrored_past_mask(Surface(planes, np.zeros(1), valid))
    assert filled.planes[0].tolist() == [[0, 1, 2, 1, 0, 0, 0, 0]] * 2
