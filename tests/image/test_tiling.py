import numpy as np
import pytest
from numpy.testing import assert_array_equal

from texturekit.image.image import bounding_box
from texturekit.image.tiling import even_cores, full_cores, strips, tiles


@pytest.mark.parametrize("seed", range(40))
def test_cores_cover_the_image_once_and_boxes_hold_their_margins(seed):
    rng = np.random.default_rng(seed)
    axes = rng.integers(1, 4)
    shape, sizes, margins, last_sizes = (rng.integers(low, 25, axes).tolist() for low in (1, 1, 0, 0))
    align = int(rng.integers(1, 5))
    cores = [even_cores(*pair, align) if rng.random() < 0.5 else pair[1] for pair in zip(shape, sizes, strict=True)]
    image = rng.random(shape)
    covered = np.zeros(shape, int)
    for tile in tiles(shape, cores, margins, align=align, last_size=last_sizes):
        covered[tile.core] += 1
        assert image[tile.core].size
        assert_array_equal(image[tile.box][tile.inner], image[tile.core])
        for box, core, length, margin in zip(tile.box, tile.core, shape, margins, strict=True):
            assert 0 <= box.start <= max(core.start - margin, 0)
            assert min(core.stop + margin, length) <= box.stop <= length
            assert box.start % align == 0
            assert box.stop % align == 0 or box.stop == length
    assert (covered == 1).all()


def test_the_last_box_reaches_back():
    boxes = [tile.box[0] for tile in tiles([70], 32, align=8, last_size=35)]
    assert boxes == [slice(0, 32), slice(32, 64), slice(40, 70)]


def test_strips_divide_only_the_first_axis():
    assert [tile.box for tile in strips((5, 7), 3, margin=1)] == [
        (slice(0, 4), slice(0, 7)),
        (slice(2, 5), slice(0, 7)),
    ]


def test_kinds_of_cores():
    assert full_cores(10, 4) == [slice(0, 4), slice(4, 8)]
    assert full_cores(3, 4) == [slice(0, 3)]
    assert even_cores(2100, 1024, 64) == [slice(0, 704), slice(704, 1408), slice(1408, 2100)]


def test_the_bounding_box_spans_the_marked_pixels_in_any_layout():
    rng = np.random.default_rng(0)
    for _ in range(200):
        marks = rng.random(rng.integers(1, 40, rng.integers(1, 4))) < rng.choice([0.001, 0.02, 0.5])
        marks = (marks, marks.T, marks[..., ::2])[rng.integers(3)]
        expected = tuple(slice(min(along), max(along) + 1) for along in marks.nonzero()) if marks.any() else None
        assert bounding_box(marks) == expected
