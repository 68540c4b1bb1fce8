import numpy as np

from texturekit.report.names import distinct_names


def test_folders_are_added_only_where_names_clash():
    paths = ["d/slab_1/img_002.png", "d/slab_3/img_002.png", "d/slab_3/img_004.png", "img_002.png"]
    assert distinct_names(paths) == ["slab_1/img_002.png", "slab_3/img_002.png", "img_004.png", "img_002.png"]
    assert distinct_names([r"C:\a\x.png", r"C:\b\x.png", r"C:\b\x.png"]) == [r"a\x.png", r"b\x.png", r"b\x.png"]
    assert distinct_names([]) == []


def test_long_names_are_cut_where_they_agree():
    paths = [f"2024-05-17_polished_section_sample_{n}_magnification_200x_brightfield.tif" for n in ("A17", "B42")]
    assert distinct_names(paths) == [f"2024-05-…_sample_{n}_magnifi…ield.tif" for n in ("A17", "B42")]


def test_different_paths_never_share_a_caption():
    rng = np.random.default_rng(0)
    parts = ["a" * 20 + middle + "a" * 20 for middle in "xy"] + ["/", "\\", "b", "…"]
    for _ in range(200):
        paths = ["".join(rng.choice(parts, rng.integers(6))) for _ in range(20)]
        captions = distinct_names(paths)
        assert len(set(captions)) == len(set(paths)) == len(set(zip(paths, captions, strict=True)))
