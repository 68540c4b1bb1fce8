import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from reference.multiscale import multiscale as reference
from reference.multiscale import texture
from texturekit._core.parallel import using_jobs
from texturekit.features.multiscale import measure as multiscale
from texturekit.features.multiscale.pooling import eigh
from texturekit.image.image import as_image

NAMES = np.array(multiscale.COLUMNS)
COLOUR = np.char.find(NAMES, "colour") >= 0
LBP = np.char.startswith(NAMES, "ms_lbp_")
seeds, sides = st.integers(0, 2**32 - 1), st.integers(5, 80)
quick = settings(max_examples=20)


def measure(image, mask=None):
    return multiscale.measure([as_image(image, mask).trimmed()])[0]


def assert_close(got, expected, size, tolerance=5e-3):
    """Rounding may carry a pixel or two into another pattern."""
    np.testing.assert_allclose(got[~LBP], expected[~LBP], atol=tolerance)
    np.testing.assert_allclose(got[LBP] ** 2, expected[LBP] ** 2, atol=2.1 / size)


def distance(first, second):
    return np.linalg.norm(first - second)


def test_names_are_distinct_and_plain():
    assert len(set(NAMES)) == len(NAMES)
    assert all(name.startswith("ms_") and name.isidentifier() for name in NAMES)


@quick
@given(seeds, sides, sides, st.sampled_from([(), (3,)]), st.sampled_from([0.0, -128.0]))
def test_matches_the_naive_formulas(seed, height, width, channels, offset):
    image = texture(seed, (height, width, *channels)) + offset
    image += np.random.default_rng(seed).random(image.shape)
    expected = reference(image)
    wanted = [
        0 if is_colour and not channels else expected[name] for name, is_colour in zip(NAMES, COLOUR, strict=True)
    ]
    assert_close(measure(image), np.array(wanted), height * width)


@pytest.mark.parametrize("shape", [(40, 56), (300, 270)])
def test_a_colour_image_has_the_other_columns_of_its_grey(shape):
    image = as_image(texture(0, (*shape, 3)))
    coloured, grey = multiscale.measure([image, image.grey])
    np.testing.assert_array_equal(coloured[~COLOUR], grey[~COLOUR])
    assert coloured[COLOUR].all()
    assert not grey[COLOUR].any()


@pytest.mark.parametrize("shape", [(64, 48), (64, 48, 3)])
@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 16,
        lambda image: image.astype(np.uint16) * 257,
        lambda image: (image / 255).astype(np.float32),
        lambda image: image * 1e300,
        lambda image: image * 1e-200,
    ],
)
def test_gain_and_number_type_change_nothing(shape, convert):
    image = texture(1, shape)
    image[:20, :20] = 90
    assert_close(measure(convert(image)), measure(image), 64 * 48)


@pytest.mark.parametrize("turn", [np.rot90, np.fliplr, np.flipud])
def test_quarter_turns_and_mirrors_change_nothing(turn):
    image = texture(2, (64, 96, 3))
    assert_close(measure(turn(image)), measure(image), 64 * 96)


def test_a_turned_texture_is_nearer_itself_than_a_coarser_one():
    def streaks(seed, grain):
        return ndimage.gaussian_filter1d(texture(seed, (300, 300), grain).astype(float), 3)

    middle = np.s_[50:250, 50:250]
    original = measure(streaks(3, 1.5)[middle])
    turned = measure(ndimage.rotate(streaks(3, 1.5), 30, reshape=False)[middle])
    assert distance(turned, original) < distance(measure(streaks(3, 2.5)[middle]), original) / 2


@pytest.mark.parametrize("side", [64, 600])
def test_values_hardly_depend_on_the_size_of_the_crop(side):
    def mean(side, grain):
        return np.mean([measure(texture(seed, (side, side), grain)) for seed in range(4)], axis=0)

    assert distance(mean(side, 1), mean(200, 1)) < distance(mean(200, 1.5), mean(200, 1)) / 3


@quick
@given(seeds, st.sampled_from([(9, 30), (40, 40, 3), (270, 20)]), st.floats(0.02, 0.98))
def test_pixels_that_do_not_count_change_nothing(seed, shape, share):
    image = texture(seed, shape).astype(float)
    mask = np.random.default_rng(seed).random(shape[:2]) < share
    mask[0, 0] = mask[-1, -1] = True
    spoilt = image.copy()
    spoilt[~mask] = np.nan
    values = measure(image, mask)
    assert np.isfinite(values).all()
    np.testing.assert_array_equal(measure(spoilt), values)


@pytest.mark.parametrize("holes", ["corners", "blobs", "specks"])
def test_a_masked_texture_resembles_the_whole(holes):
    image = texture(4, (200, 200, 3))
    mask = {
        "corners": np.hypot(*(np.indices((200, 200)) - 100)) < 100,
        "blobs": texture(5, (200, 200), 8) > 110,
        "specks": np.random.default_rng(6).random((200, 200)) > 0.05,
    }[holes]
    whole = measure(image)
    assert distance(measure(image, mask), whole) < distance(measure(texture(4, (200, 200, 3), 1.5)), whole) / 4


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((16, 16)),
        np.full((2, 2), 7, np.uint8),
        np.eye(2),
        np.eye(20, dtype=bool),
        np.tile(np.uint8([200, 30, 0]), (9, 9, 1)),
        np.tile([0.587, -0.299, 0], (9, 9, 1)),  # colour whose grey is 0
        np.where(np.eye(300), 1.0, np.nan),
        texture(7, (2, 700)),
        texture(7, (257, 3, 3)),
    ],
    ids=lambda image: f"{image.shape}{image.dtype}",
)
def test_odd_images_give_finite_values(image):
    values = measure(image)
    assert values.shape == NAMES.shape
    assert np.isfinite(values).all()


def test_faint_texture_on_a_large_offset_is_still_seen():
    fine, other, coarse = (measure(texture(seed, (99, 99), grain) + 1e6) for seed, grain in [(0, 1), (1, 1), (0, 2)])
    assert distance(fine, other) < distance(fine, coarse) / 4


def test_a_large_image_is_the_mean_of_its_tiles_by_valid_area():
    left, right = texture(8, (200, 200)), texture(9, (200, 200), 3)
    mask = np.ones((200, 400), bool)
    mask[100:, 200:] = False
    np.testing.assert_allclose(
        measure(np.hstack([left, right]), mask), (2 * measure(left) + measure(right[:100])) / 3, atol=1e-12
    )


def test_memory_does_not_grow_with_the_image():
    image = as_image(np.tile(texture(10, (256, 256, 3)), (6, 6, 1)))
    multiscale.measure([image.crop((slice(256), slice(256)))])
    tracemalloc.start()
    with using_jobs(1):
        multiscale.measure([image])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.pixels.nbytes


def test_stacks_and_threads_give_the_same_bits_as_one_at_a_time():
    shapes = [(24, 24)] * 140 + [(24, 24, 3)] * 5 + [(300, 40), (17, 33, 3)]
    images = [as_image(texture(seed, shape)) for seed, shape in enumerate(shapes)]
    images[3] = as_image(texture(3, (24, 24)), ~np.eye(24, dtype=bool))
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(lambda image: multiscale.measure([image])[0], images))
    np.testing.assert_array_equal(multiscale.measure(images), alone)


@given(seeds, st.integers(1, 20), st.sampled_from(["full", "low rank", "repeated", "diagonal", "zero"]))
def test_small_matrices_are_diagonalised_as_by_lapack(seed, size, kind):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(size, 2 if kind == "low rank" else 30)) * 10 ** rng.uniform(
        rng.choice([-45, -3]), 2, (size, 1)
    )
    if kind == "repeated":
        rows = rows[rng.integers(size, size=size)]
    matrix = rows @ rows.T * {"diagonal": np.eye(size), "zero": 0}.get(kind, 1)
    (values,), (vectors,) = eigh(np.tril(matrix)[None], size)
    rounding = 1e-13 * abs(matrix).max()
    np.testing.assert_allclose(np.sort(values), np.linalg.eigvalsh(matrix), rtol=0, atol=rounding)
    np.testing.assert_allclose(vectors * values @ vectors.T, matrix, rtol=0, atol=rounding)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(size), atol=1e-13)


def test_every_column_says_what_it_means():
    assert len(set(multiscale.MEANINGS.values())) == len(NAMES)
    assert multiscale.MEANINGS["ms_shape_slope2_mean"] == "the mean of edge strength at 2 px"
