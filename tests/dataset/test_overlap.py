import cv2
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import texturekit as tk
from texturekit.dataset.copies import likely_pairs
from texturekit.dataset.copies.relations import find_relations
from texturekit.dataset.copies.thumbnails import thumbnail
from texturekit.image.image import as_image


def eight_bit(values):
    return np.clip(values, 0, 255).round().astype(np.uint8)


def surface(rng, shape=(128, 128)):
    values = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), rng.uniform(0.8, 2.5))
    return 128 + rng.uniform(20, 40) * values / values.std()


def turned(image, angle, zoom=1):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((64, 64), angle, zoom), (128, 128))[32:96, 32:96]


def crops(image, step, side=64):
    return [image[y : y + side, x : x + side] for y in (0, step) for x in (0, step)]


def slices(image, rng):
    for _ in range(5):
        yield image[:64, :64]
        image = 128 + 0.9 * (image - 128) + 0.44 * (surface(rng) - 128)


VIEWS = {
    "overlap of three quarters": lambda image, rng: crops(image, 16),
    "overlap of a half": lambda image, rng: crops(image, 32),
    "small shifts": lambda image, rng: crops(image, 4),
    "turns": lambda image, rng: [turned(image, angle) for angle in (0, 10, 20, 30)],
    "zooms": lambda image, rng: [turned(image, 0, zoom) for zoom in (1, 1.2, 1.5)],
    "other sizes": lambda image, rng: [image[:64, :64], image[10:90, 5:100], image[20:80, 20:70]],
    "mirrored crops": lambda image, rng: [np.rot90(crop.T, turns) for turns, crop in enumerate(crops(image, 16))],
    "other exposures": lambda image, rng: [crop * rng.uniform(0.5, 1) + 20 for crop in crops(image, 16)],
    "slices": slices,
}
VIDEOS = {
    "panning": lambda image, rng: [image[:48, x : x + 48] for x in range(40)],
    "still": lambda image, rng: image[:48, :48] + rng.normal(0, 10, (70, 48, 48)),
    "half blank": lambda image, rng: (
        np.where(np.arange(48) < 24, image[:48, :48], 128) + rng.normal(0, 15, (20, 48, 48))
    ),
}


def views_of_surfaces(views, count):
    """Return shuffled images, and the number of the surface that each shows."""
    rng = np.random.default_rng(0)
    pairs = [(eight_bit(view), number) for number in range(count) for view in views(surface(rng), rng)]
    images, surfaces = zip(*(pairs[index] for index in rng.permutation(len(pairs))), strict=True)
    return list(images), np.array(surfaces)


def relations_of(images, overlaps=True):
    thumbnails = np.array([thumbnail(as_image(image)) for image in images])
    return find_relations(tk.extract(images).to_numpy(), thumbnails, overlaps)


def firsts(numbers):
    _, first_places, codes = np.unique(numbers, return_index=True, return_inverse=True)
    return first_places[codes]


@pytest.mark.parametrize("kind", VIEWS)
def test_views_of_one_surface_are_related(kind):
    images, surfaces = views_of_surfaces(VIEWS[kind], 10)
    relations = relations_of(images)
    assert_array_equal(relations.related, firsts(surfaces))
    if kind != "slices":  # close slices differ as a noisy copy does
        assert_array_equal(relations.copy_of, np.arange(len(images)))


@pytest.mark.parametrize("kind", VIDEOS)
def test_all_frames_of_a_video_link_up(kind):
    images, videos = views_of_surfaces(VIDEOS[kind], 4)
    assert_array_equal(relations_of(images).related, firsts(videos))


def test_without_overlaps_only_copies_are_joined():
    images, _ = views_of_surfaces(VIDEOS["panning"], 3)
    relations = relations_of([*images, np.rot90(images[5])], overlaps=False)
    assert relations.related.tolist() == relations.copy_of.tolist() == [*range(120), 5]


def test_exploring_joins_overlaps_only_when_it_has_labels_to_learn():
    images, surfaces = views_of_surfaces(VIEWS["mirrored crops"], 4)
    labels = pd.DataFrame({"path": range(len(images)), "label": surfaces % 2})[:-1]
    assert len(set(tk.explore(images)._samples.units)) == len(images)
    assert len(set(tk.explore(images, labels=labels)._samples.units)) == 4


def test_a_few_related_images_are_found_among_many_and_across_leaves(monkeypatch):
    monkeypatch.setattr(likely_pairs, "_LEAF_ROWS", 64)
    monkeypatch.setattr(likely_pairs, "_MOST_FOR_ONE_LEAF", 64)
    images, surfaces = views_of_surfaces(lambda image, rng: crops(image, 8, 40)[: 4 if rng.random() < 0.04 else 1], 180)
    assert len(images) > 190
    assert_array_equal(relations_of(images).related, firsts(surfaces))


@pytest.mark.parametrize("form", ["arrays", "table", "16-bit", "bands"])
def test_random_labels_on_crops_score_chance(form):
    images, surfaces = views_of_surfaces(lambda image, rng: crops(image, 8, 40), 40)
    options = {}
    if form == "table":
        images = tk.extract(images)
    elif form == "16-bit":
        images = [1000 + 9 * image.astype(np.uint16) for image in images]
    elif form == "bands":
        images = [np.dstack([image, image // 2]) for image in images]
        options = {"channel_axis": 2}
    result = tk.evaluate(images, surfaces % 2, **options)
    assert result.n_groups == 40
    assert result.accuracy.mean < 0.65


@pytest.mark.parametrize("noise", [1, 4, 15])
def test_pieces_of_a_weave_do_not_chain(noise):
    rng = np.random.default_rng(0)
    y, x = np.indices((64, 64))
    weaves = [np.sin(x / 1.7 + across) + np.sin(y / 2.3 + down) for across, down in rng.uniform(0, 7, (40, 2))]
    related = relations_of([eight_bit(rng.normal(128 + 40 * weave, noise)) for weave in weaves]).related
    assert np.bincount(related).max() <= 3


@pytest.mark.parametrize("fixtures", [1, 3])
def test_parts_in_fixtures_do_not_chain(fixtures):
    rng = np.random.default_rng(0)
    images = np.repeat([surface(rng, (96, 96)) for _ in range(fixtures)], 60 // fixtures, axis=0)
    images[:, 24:72, 24:72] = [surface(rng, (48, 48)) for _ in images]
    relations = relations_of(list(eight_bit(images)))
    assert_array_equal(relations.copy_of, np.arange(60))
    assert np.bincount(relations.related).max() <= 4


def test_solar_cells_are_no_copies_and_do_not_chain(data):
    thumbnails = np.array([thumbnail(as_image(tk.read_image(path))) for path in sorted(data.glob("solar_cells/*/*/*"))])
    relations = find_relations(np.empty((len(thumbnails), 0)), thumbnails)
    assert_array_equal(relations.copy_of, np.arange(len(thumbnails)))
    assert np.bincount(relations.related).max() < len(thumbnails) / 20
