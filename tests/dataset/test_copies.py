import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from reference import copies as naive
from texturekit.dataset.copies.equal_rows import find_equal_rows
from texturekit.dataset.copies.relations import find_relations
from texturekit.dataset.copies.search import best_earlier_matches
from texturekit.dataset.copies.thumbnails import signatures_of, thumbnail
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import load_image


def eight_bit(values):
    return np.clip(values, 0, 255).round().astype(np.uint8)


def noise(rng, shape, blur=0.0):
    values = rng.normal(size=shape)
    values = cv2.GaussianBlur(values, (0, 0), blur) if blur else values
    return eight_bit(128 + 35 * values / values.std())


def thumbnails_of(images, **reading):
    return np.array([thumbnail(load_image(image, Reading(**reading))) for image in images])


def copies_in(images, **reading):
    return find_relations(np.empty((len(images), 0)), thumbnails_of(images, **reading), overlaps=False).copy_of


def jpeg(image):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_UNCHANGED)


CHANGES = {
    "mirrored": np.fliplr,
    "turned": np.rot90,
    "transposed": lambda image: image.swapaxes(0, 1),
    "smaller": lambda image: cv2.resize(image, None, fx=0.75, fy=0.75, interpolation=cv2.INTER_AREA),
    "stretched": lambda image: cv2.resize(image, None, fx=2, fy=1.3),
    "recompressed": jpeg,
    "darker": lambda image: eight_bit(0.4 * image),
    "gamma": lambda image: eight_bit(255 * (image / 255) ** 0.5),
    "other units": lambda image: 1e200 + 1e192 * image,
    "all at once": lambda image: jpeg(eight_bit(0.8 * cv2.resize(np.rot90(image), None, fx=1.5, fy=1.5))),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("shape", "blur"), [((24, 24), 1), ((48, 64), 0), ((64, 64, 3), 3), ((300, 200), 0)])
def test_copies_are_found(change, shape, blur):
    rng = np.random.default_rng(0)
    images = [noise(rng, shape, blur) for _ in range(6)]
    assert_array_equal(copies_in(images + list(map(CHANGES[change], images))), np.r_[:6, :6])


def test_copies_of_colour_in_grey_of_masked_images_of_bands_and_of_volumes_are_found():
    rng = np.random.default_rng(0)
    colour = noise(rng, (50, 50, 3))
    masked = np.ma.masked_greater(noise(rng, (50, 50), 2), 170)
    assert copies_in([colour, masked, cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), masked[::-1]]).tolist() == [0, 1, 0, 1]
    bands = [noise(rng, (40, 40, 5)) for _ in range(2)]
    assert copies_in([*bands, np.rot90(bands[1])], channel_axis=2).tolist() == [0, 1, 1]
    first, second = (noise(rng, (12, 30, 24)) for _ in range(2))
    volumes = [first, second, np.rot90(first, axes=(0, 2)), second[::-1] // 2, first.repeat(2, axis=0)]
    assert copies_in(volumes, volume=True).tolist() == [0, 1, 0, 1, 0]


Y, X = np.mgrid[:64, :64]
LOOK_ALIKES = {
    "blank": lambda rng: np.full((64, 64), rng.choice([0, 255]), np.uint8),
    "ramp": lambda rng: rng.normal() * X + rng.normal() * Y,
    "rounded ramp": lambda rng: eight_bit(128 + rng.normal() * (X - 32) + rng.normal() * (Y - 32)),
    "stripes in one place": lambda rng: eight_bit(80 * np.sin(X / 2) + 96 + noise(rng, X.shape) / 4),
    "squares in one place": lambda rng: eight_bit(120 * ((X // 5 + Y // 5) % 2) + noise(rng, X.shape) / 5),
    "round field of view": lambda rng: noise(rng, X.shape) * (np.hypot(X - 32, Y - 32) < 28),
    "tiny": lambda rng: noise(rng, (8, 8)),
}


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_images_that_share_only_a_layout_are_not_copies(kind):
    rng = np.random.default_rng(0)
    assert_array_equal(copies_in([LOOK_ALIKES[kind](rng) for _ in range(50)]), np.arange(50))


@pytest.mark.parametrize("count", [12, 60])
def test_parts_in_one_fixture_are_not_copies_but_a_mirrored_one_is(count):
    rng = np.random.default_rng(0)
    images = np.tile(noise(rng, (128, 128), 2.5), (count, 1, 1))
    images[:, 32:96, 32:96] = [noise(rng, (64, 64), 2.5) for _ in range(count)]
    assert copies_in([*images, images[3, ::-1]]).tolist() == [*range(count), 3]


def test_a_hundred_copies_of_one_image_are_still_copies():
    image = noise(np.random.default_rng(0), (40, 40))
    assert not copies_in([np.rot90(image, turns) for turns in range(100)]).any()


@given(st.integers(0, 10**6), st.integers(12, 150), st.integers(12, 150), st.booleans())
@settings(max_examples=20)
def test_a_thumbnail_equals_the_naive_one(seed, height, width, colour):
    image = noise(np.random.default_rng(seed), (height, width, 3) if colour else (height, width), 1)
    square = signatures_of(thumbnails_of([image])).reshape(2, 2, 8, 8).swapaxes(1, 2).reshape(16, 16)
    assert_allclose(square, naive.thumbnail(image @ [0.299, 0.587, 0.114] if colour else image), atol=0.6)


def test_the_search_equals_comparing_every_pair_in_every_orientation():
    rng = np.random.default_rng(0)
    originals = [noise(rng, (40, 40), 1) for _ in range(12)]
    images = []
    for original in rng.choice(originals, 40):
        worn = eight_bit(original + rng.uniform(0, 80) * rng.normal(size=(40, 40)))
        images.append(np.rot90(worn.T if rng.random() < 0.5 else worn, rng.integers(4)))
    expected = naive.best_earlier_matches(images, 0.77)
    assert 12 < np.count_nonzero(expected == np.arange(40)) < 35
    partners = best_earlier_matches(signatures_of(thumbnails_of(images)))
    assert_array_equal(partners, expected)


def test_copies_are_found_among_too_many_images_to_compare_all():
    rng = np.random.default_rng(0)
    images = list(noise(rng, (6000 * 24, 24), 1).reshape(-1, 24, 24))
    found = copies_in(images + [jpeg(np.rot90(image).copy()) for image in images[:200]])
    assert_array_equal(found[:6000], np.arange(6000))
    assert np.mean(found[6000:] == np.arange(200)) > 0.98


@pytest.mark.parametrize("name", ["kather_800", "eurosat_1500"])
def test_distinct_real_images_are_not_joined(data, name):
    found = copies_in(sorted((data / name).glob("*/*")))
    assert np.mean(np.bincount(found)[found] > 1) < 0.01


@pytest.mark.parametrize(
    "rounded",
    [
        np.copy,
        lambda values: values * (1 + 1e-13),
        lambda values: values.astype(np.float32),
        lambda values: np.char.mod("%.6g", values).astype(float),
    ],
)
def test_rows_that_agree_to_rounding_are_equal(rounded):
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=(400, 20)) * 10.0 ** rng.integers(-9, 9, 20)
    values[rng.random(values.shape) < 0.05] = np.nan
    assert_array_equal(find_equal_rows(np.vstack([values, rounded(values[:99])])), np.r_[:400, :99])


@pytest.mark.parametrize(
    "values",
    [
        lambda rng: rng.normal(size=(5000, 1)),
        lambda rng: 1e6 + rng.normal(size=(500, 6)),
        lambda rng: np.arange(500)[:, None] % 3 + 1e-4 * rng.normal(size=(500, 6)),
        lambda rng: rng.integers(3, size=(500, 4)),
    ],
)
def test_rows_that_are_merely_close_or_equal_by_chance_are_not(values):
    found = find_equal_rows(values(np.random.default_rng(0)))
    assert_array_equal(found, np.arange(len(found)))
