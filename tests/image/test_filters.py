"""Filter responses: against IBSI's maps, against a naive reference, and in boxes."""

import csv

import nibabel
import numpy as np
import pytest

import texturekit as tk
from reference import filters as naive
from texturekit.image.filters.responses import responses
from texturekit.image.filters.spec import PADDINGS, parse_filter
from texturekit.image.grid import box_within

ANY_AXES = [
    "mean:size=5",
    "log:sigma=1.1",
    "wavelet:name=db2",
    "wavelet:name=sym4,invariant",
    "wavelet:name=haar,level=2,invariant",
    "gabor:sigma=1.2,wavelength=3,gamma=0.7,angle=30",
    "gabor:sigma=1,wavelength=4,gamma=1.5,step=120",
]
TWO_AXES = ["laws:kernels=E3L5", "laws:kernels=L3S5,invariant", "laws:kernels=E5W5,invariant,energy=2"]
THREE_AXES = [
    "laws:kernels=E3L5S5,energy=1",
    "laws:kernels=E3E5W5,invariant",
    "laws:kernels=L5E5E5,invariant,energy=2",
    "gabor:sigma=1,wavelength=3,gamma=1.5,step=90,planes",
]
CASES = [
    *((spec, 2) for spec in ANY_AXES + TWO_AXES),
    *((spec, 3) for spec in ANY_AXES + THREE_AXES),
    *((f"{spec},planar", 3) for spec in ANY_AXES[:4] + TWO_AXES),
]
IBSI_KEYS = {
    "support": "size",
    "sigma_mm": "sigma",
    "lambda_mm": "wavelength",
    "theta_deg": "angle",
    "delta_theta_deg": "step",
    "energy_distance": "energy",
    "wavelet": "name",
    "decomposition": "band",
}


def noise(rng, shape):
    return rng.integers(-1000, 1000, shape).astype(np.float32)


def random_box(rng, shape):
    return tuple(slice(*sorted(rng.choice(length + 1, 2, replace=False).tolist())) for length in shape)


def assert_close(found, expected, view):
    digits = 1e-5 if view.kind == "simoncelli" else 1e-11  # it is computed in float32
    np.testing.assert_allclose(found, expected, rtol=0, atol=digits * max(np.abs(expected).max(), 1000))


def ibsi_spec(case):
    keys = [f"padding={case['padding']}"] + ["planar"] * (case["dim"] == "2")
    for name, value in (pair.split("=") for pair in case["parameters"].split()):
        if name == "average_over_planes":
            keys.append("planes")
        elif name == "rotation_invariant":
            keys += ["invariant"] * (case["filter"] != "gabor")
        elif name not in ("pooling", "compute_energy"):
            keys.append(f"{IBSI_KEYS.get(name, name)}={value}")
    return f"{case['filter']}:{','.join(keys)}"


def test_all_of_ibsis_response_maps(data):
    folder = data / "ibsi/filters"
    cases = list(csv.DictReader((folder / "maps.csv").read_text().splitlines()))
    assert len(cases) == 30
    for case in cases:
        found = tk.filter_image(folder / f"{case['phantom']}.nii.gz", ibsi_spec(case))
        expected = nibabel.load(folder / f"maps/{case['test']}.nii.gz").get_fdata().T
        assert np.abs(found - expected).max() <= 0.01 * np.ptp(expected), case["test"]


@pytest.mark.parametrize(("spec", "ndim"), CASES)
def test_responses_match_the_naive_ones_and_a_box_matches_the_whole(spec, ndim):
    """Sides from 1 to 11 make many arrays smaller than the kernel."""
    rng = np.random.default_rng(list(spec.encode()))
    for padding in PADDINGS:
        one = parse_filter(f"{spec},padding={padding}")
        pixels = noise(rng, rng.integers(1, 12, ndim))
        spacing = tuple(rng.uniform(0.7, 2, ndim))
        box = random_box(rng, pixels.shape)
        wholes = responses(pixels, [one], spacing)
        for view, whole, part in zip(one.views(ndim), wholes, responses(pixels, [one], spacing, box), strict=True):
            assert_close(whole, naive.response(pixels, view, spacing), view)
            assert_close(part, whole[box], view)
            assert view.kind == "gabor" or np.array_equal(part, whole[box])


@pytest.mark.parametrize("shape", [(16, 21), (1, 9), (9, 12, 10), (20, 70, 66)])
@pytest.mark.parametrize("keys", ["level=1", "level=2", "level=3,planar"])
def test_simoncelli_matches_the_naive_one(shape, keys):
    rng = np.random.default_rng(3)
    pixels = noise(rng, shape)
    box = random_box(rng, shape)
    view = parse_filter(f"simoncelli:{keys},padding=periodic")
    assert_close(next(responses(pixels, [view], None, box)), naive.response(pixels, view, shape)[box], view)


def test_simoncelli_does_not_wrap_round_unless_it_is_periodic():
    pixels = np.zeros((64, 64))
    pixels[:, 32:] = 100
    mirrored, wrapped = (tk.filter_image(pixels, f"simoncelli:padding={name}") for name in ("mirror", "periodic"))
    assert np.abs(mirrored[:, 0]).max() < 0.05 * np.abs(wrapped[:, 0]).max()
    np.testing.assert_allclose(mirrored[:, 30:34], wrapped[:, 30:34], atol=1)


@pytest.mark.parametrize("spec", ANY_AXES + TWO_AXES)
def test_tiles_leave_no_seams(spec):
    pixels = noise(np.random.default_rng(4), (101, 1031))
    view = parse_filter(spec).views(2)[-1]
    assert_close(next(responses(pixels, [view], None)), naive.response(pixels, view, (1, 1)), view)


@pytest.mark.parametrize(("spec", "ndim"), CASES)
def test_a_region_that_is_flat_within_reach_has_an_exactly_flat_response(spec, ndim):
    """So nothing outside the reach counts, either."""
    one = parse_filter(spec)
    spacing = (2, 1, 0.8)[-ndim:]
    reach = one.reach(ndim, spacing)
    pixels = noise(np.random.default_rng(5), [2 * radius + 9 for radius in reach])
    pixels[(slice(2, -2),) * ndim] = 1000.1
    middle = tuple(slice(2 + radius, 7 + radius) for radius in reach)
    around = tuple(slice(span.start - 1, span.stop + 1) for span in middle)
    for view, response in zip(one.views(ndim), responses(pixels, [one], spacing, around), strict=True):
        (value,) = np.unique(response[box_within(around, middle)])
        if "H" in getattr(view, "band", "") or view.kind == "laws":
            assert value == 0


def test_a_flat_image_has_no_simoncelli_response():
    assert not tk.filter_image(np.full((6, 7, 8), 0.1), "simoncelli").any()


def test_whole_numbers_are_not_rounded_off_a_bins_edge():
    pixels = noise(np.random.default_rng(6), (40, 40))
    assert not (tk.filter_image(pixels * 25, "mean:size=5") % 1).any()
    assert not (tk.filter_image(pixels * 2, "wavelet:name=haar") % 1).any()


def test_kernels_and_bands_are_named_from_x_and_angles_turn_towards_the_rows():
    y, x = np.indices((40, 40))
    assert not tk.filter_image(x, "laws:kernels=L3E3").any()
    assert tk.filter_image(x, "laws:kernels=E3L3").all()
    assert [band.any() for band in tk.filter_image(x, "wavelet:name=haar")] == [True, False, True, False]
    wave = np.cos(2 * np.pi * (x + y) / np.sqrt(2) / 6)
    along, across = (tk.filter_image(wave, f"gabor:sigma=3,wavelength=6,angle={angle}")[20, 20] for angle in (45, -45))
    assert along > 100 * across


def test_lengths_follow_the_voxel_size_of_a_file_or_the_given_one(tmp_path):
    pixels = noise(np.random.default_rng(7), (6, 8, 10))
    nibabel.save(nibabel.Nifti1Image(pixels.T, np.diag([0.5, 1, 2, 1])), tmp_path / "scan.nii")
    expected = naive.response(pixels, parse_filter("log:sigma=1"), (2, 1, 0.5))
    np.testing.assert_allclose(tk.filter_image(tmp_path / "scan.nii", "log:sigma=1"), expected, atol=1e-9)
    np.testing.assert_allclose(tk.filter_image(pixels, "log:sigma=1", (0.5, 1, 2)), expected, atol=1e-9)
    np.testing.assert_array_equal(tk.filter_image(pixels, "log:sigma=3", 2), tk.filter_image(pixels, "log:sigma=1.5"))


def test_colour_is_turned_to_grey_unless_it_is_a_volume():
    pixels = noise(np.random.default_rng(8), (6, 8, 3))
    np.testing.assert_allclose(tk.filter_image(pixels, "original"), pixels @ [0.299, 0.587, 0.114])
    np.testing.assert_array_equal(tk.filter_image(pixels, "original", band=2), pixels[..., 1])
    np.testing.assert_array_equal(tk.filter_image(pixels, "original", volume=True), pixels)


def test_invalid_pixels_stay_invalid_and_do_not_spread():
    pixels = np.full((9, 9), 5.0)
    pixels[4, 4] = np.nan
    pixels[0, 0] = 1e6
    response = tk.filter_image(np.ma.masked_greater(pixels, 5), "mean:size=3")
    np.testing.assert_array_equal(response, np.where(pixels == 5, 5, np.nan))
    with pytest.raises(tk.InputError, match="no pixel is valid"):
        tk.filter_image(pixels * np.nan, "mean:size=3")
