import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from reference import placing as reference
from texturekit.image.grid import source_box, take_nearest
from texturekit.image.image import bounding_box
from texturekit.io.labels.regions import labelled_regions


@pytest.mark.parametrize("oblique", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_any_box_matches_the_reference(seed, oblique):
    rng = np.random.default_rng(seed)
    source = rng.integers(1, 1000, (7, 8, 9))
    mapping = np.eye(4)
    # In fifths of a pixel, so that no centre falls midway between two.
    mapping[:3, :3] = rng.permutation(np.diag(rng.choice([-2, -1, -0.4, 0.6, 1, 3], 3)))
    mapping[:3, :3] += oblique * rng.integers(-1, 2, (3, 3)) / 5
    mapping[:3, 3] = rng.integers(5, 35, 3) / 5 - mapping[:3, :3] @ (3, 3, 3)
    box = tuple(slice(start, 7) for start in rng.integers(0, 4, 3))
    under = source_box(mapping, box, source.shape)
    expected = reference.take_nearest(source, mapping, (7, 7, 7))[box]
    assert expected.any()
    assert_array_equal(take_nearest(source[under], under, mapping, box), expected)


@pytest.mark.parametrize("shape", [(30, 40), (9, 10, 11)])
def test_boxes_match_scipy(shape):
    rng = np.random.default_rng(0)
    ids = rng.integers(1, 20, shape) * (rng.random(shape) < 0.05)
    expected = [box for box in ndimage.find_objects(ids) if box]
    regions = labelled_regions(ids)
    assert [regions.cut(position)[0] for position in range(len(regions))] == expected
    assert [bounding_box(ids == number) for number in regions.numbers] == expected
