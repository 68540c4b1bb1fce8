import pickle

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import texturekit as tk
from texturekit.image.views import VIEWS
from texturekit.studies.synthetic import PATTERNS, examples, texture


@pytest.fixture(scope="module")
def labelled(textures):
    paths = sorted(map(str, textures.glob("*/*.png")))
    return paths, [path.split("/")[-2] for path in paths]


def tinted(paths):
    return [(tk.read_image(path)[..., None] * [1, 0.8, 0.5]).astype(np.uint8) for path in paths]


def test_pipeline_and_grid_search(labelled):
    pipeline = make_pipeline(tk.TextureFeatures(), StandardScaler(), RidgeClassifier())
    search = GridSearchCV(pipeline, {"texturefeatures__features": ["lbp", "glcm"]}, cv=2, error_score="raise")
    assert search.fit(*labelled).best_score_ > 0.7
    search = GridSearchCV(tk.TextureClassifier(), {"classifier": ["kernel", "bayes"]}, cv=2, error_score="raise")
    assert search.fit(*labelled).best_score_ > 0.8


def test_every_form_of_a_list_of_images(labelled):
    paths = labelled[0][:5]
    arrays, features = list(map(tk.read_image, paths)), tk.TextureFeatures("spectral").set_output(transform="pandas")
    for form in (paths, np.array(paths), pd.Series(paths), pd.DataFrame({"path": paths}), arrays, np.stack(arrays)):
        assert clone(features).fit_transform(form).equals(tk.extract(paths, "spectral"))


def test_clone_pickle_and_labels_of_any_type(labelled):
    paths, numbers = labelled[0], np.arange(48) // 8 * 10
    model = clone(tk.TextureClassifier("spectral", "bayes", pca="auto", levels=16))
    with pytest.raises(NotFittedError):
        model.predict(paths)
    copy = pickle.loads(pickle.dumps(model.fit(paths, numbers)))
    assert_array_equal(copy.predict_proba(paths), model.predict_proba(paths))
    assert copy.predict(paths).dtype.kind == "i" and copy.score(paths, numbers) > 0.8


def test_a_model_from_a_table_measures_images_as_the_table_did(labelled):
    paths, labels = labelled
    table = tk.extract(paths, "haralick", levels=8)
    model = tk.TextureClassifier().fit(table, labels)
    assert_array_equal(model.predict_proba(paths), model.predict_proba(table.iloc[:, ::-1]))
    other_features = tk.extract(paths, "lbp").assign(path=paths)
    assert_array_equal(model.predict_proba(other_features), model.predict_proba(paths))
    with pytest.raises(tk.InputError, match="the column 'original_contrast_0"):
        model.predict(table.assign(**{"original_contrast_0@levels=8": "high"}))
    with pytest.raises(tk.InputError, match="give it a table"):
        tk.TextureClassifier().fit(table.add_prefix("my_"), labels).predict(paths)


def test_chosen_columns_need_only_their_families(labelled, monkeypatch):
    monkeypatch.setitem(VIEWS, "canny", pytest.fail)
    model = tk.TextureClassifier(classifier="nearest", columns=["rho_0_1", "mean_entropy_0"]).fit(*labelled)
    table = tk.extract(labelled[0], "correlative").join(tk.extract(labelled[0], "haralick"))
    assert [family.name for family in model.model_.inputs.settings.families] == ["mean", "correlative"]
    assert len(model.predict(labelled[0][:3])) == 3
    with pytest.raises(tk.InputError, match="no column is named mean_entropy_0"):
        model.predict(table)


def test_colour_and_bit_depth(labelled):
    paths, labels = labelled
    grey_model, colour = tk.TextureClassifier().fit(paths, labels), tinted(paths)
    expected = grey_model.predict_proba([image @ [0.299, 0.587, 0.114] for image in colour])
    assert_allclose(grey_model.predict_proba(colour), expected, atol=1e-3)
    colour_model = tk.TextureClassifier().fit(colour, labels)
    for other in ([image.astype(np.uint16) * 16 for image in colour], [image / 255 for image in colour]):
        assert_allclose(colour_model.predict_proba(other), colour_model.predict_proba(colour), atol=1e-3)
    with pytest.raises(tk.InputError, match="it is grey, and the model relies on colour"):
        colour_model.predict(paths)
    with pytest.raises(tk.InputError, match="grey"):
        colour_model.segment(paths[0])


def test_the_flag_catches_what_training_never_saw(labelled):
    model = tk.TextureClassifier().fit(*labelled)
    rng = np.random.default_rng(7)
    assert model.unfamiliar([texture(name, (48, 48), rng) for name in list(PATTERNS) * 5]).mean() <= 0.1
    assert model.unfamiliar([np.random.default_rng(0).random((48, 48)), np.zeros((48, 48))]).all()


def test_the_selector(labelled):
    table, labels = tk.extract(labelled[0], "correlative"), labelled[1]
    selector = tk.SubsetSelector(2).set_output(transform="pandas")
    best = tk.select(table, labels, size=2, outer_folds=0).subsets[0].features
    assert list(selector.fit_transform(table, labels).columns) == best
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(60, 8))
    exclusive_or = (noise[:, 2] > 0) != (noise[:, 5] > 0)
    noise[:, [2, 5]] += 2 * np.sign(noise[:, [2, 5]])
    assert tk.SubsetSelector(2).fit(noise, exclusive_or).get_support(indices=True).tolist() == [2, 5]
    pipeline = make_pipeline(tk.SubsetSelector(2), KNeighborsClassifier(1))
    assert cross_val_score(pipeline, noise, exclusive_or, cv=2).min() > 0.9


def test_a_fixed_value_range_refuses_another_bit_depth(labelled):
    model = tk.TextureClassifier("glcm", value_range=(0, 256)).fit(*labelled)
    with pytest.raises(tk.InputError, match=r"16-bit.*8-bit"):
        model.predict([tk.read_image(labelled[0][0]) * np.uint16(257)])


def write_channels(path, planes, names):
    metadata = {"axes": "CYX", "Channel": {"Name": names}}
    tifffile.imwrite(path, np.array(planes), ome=True, photometric="minisblack", metadata=metadata)
    return path


def test_a_model_finds_its_channels_by_name_and_refuses_a_file_without_them(tmp_path):
    images, labels = examples(("pores", "weave"), 6)
    noise = np.random.default_rng(0).integers(0, 256, (48, 48), np.uint8)
    paths = [write_channels(tmp_path / f"{i}.ome.tif", [noise, one], ["DAPI", "GFP"]) for i, one in enumerate(images)]
    tk.TextureClassifier("lbp").fit(paths, labels).save(tmp_path / "model.tkm")
    model = tk.load_model(tmp_path / "model.tkm")
    shuffled = write_channels(tmp_path / "a.ome.tif", [images[0], images[-1], noise], ["GFP", "RFP", "DAPI"])
    assert_array_equal(model.predict_proba([shuffled]), model.predict_proba(paths[:1]))
    lacking = write_channels(tmp_path / "b.ome.tif", [noise, images[0]], ["DAPI", "RFP"])
    for other in (lacking, images[0]):
        with pytest.raises(tk.InputError, match=r"needs 2 bands \(DAPI, GFP\)"):
            model.predict([other])
    with pytest.raises(tk.InputError, match="learnt from grey or RGB"):
        tk.TextureClassifier("lbp").fit(images, labels).predict(paths[:1])
    features = tk.TextureFeatures("lbp").fit(paths)
    assert_array_equal(features.transform([shuffled]), features.transform(paths[:1]))
    assert features.get_feature_names_out().tolist() == list(tk.extract(paths[:1], "lbp").columns)


def test_columns_with_a_band_use_that_band():
    images, labels = examples(("fibres", "pores"), 1, side=96)
    scene = np.stack([np.full((96, 192), 7), np.hstack(images)], axis=-1)
    strokes = np.zeros((96, 192), int)
    strokes[:, 40] = 1
    strokes[:, 150] = 2
    columns = ["rho_0_1", "rho_1_0", "rho_2_2"]
    model = tk.TextureClassifier(band=2).fit_painted(scene, strokes)
    alone = tk.TextureClassifier().fit_painted(scene[..., 1], strokes)
    assert_array_equal(model.segment(scene)[0], alone.segment(scene[..., 1])[0])
    stacks = [np.stack([0 * image, image], axis=-1) for image in images]
    model = tk.TextureClassifier(classifier="nearest", columns=columns, band=2).fit(stacks, labels)
    assert model.predict(stacks[::-1]).tolist() == labels[::-1]


def test_a_model_of_tiles_cuts_new_images_and_pools_their_answers(tmp_path):
    images, labels = examples(("pores", "weave"), 2, side=96)
    tk.TextureClassifier("lbp", tile=32).fit(images, labels).save(tmp_path / "model.tkm")
    model = tk.load_model(tmp_path / "model.tkm")
    mixed = np.hstack([images[0][:32], images[-1][:32, :40]])
    tiles = [mixed[:, start : start + 32] for start in range(0, 128, 32)]
    assert model.tile == 32
    assert_allclose(model.predict_proba([mixed])[0], model.predict_proba(tiles).mean(axis=0))
    assert model.predict([mixed]).tolist() == ["pores"]


def test_each_region_gets_an_answer_and_a_speck_gets_none():
    images, labels = examples(("pores", "weave"), 8)
    model = tk.TextureClassifier("lbp").fit(images[1:-1], labels[1:-1])
    regions = np.hstack([np.full((48, 48), 9), np.full((48, 48), 4)])
    regions[0, 0] = 5
    predicted = model.predict([np.hstack([images[0], images[-1]])], regions=[regions])
    assert predicted.tolist() == ["weave", None, "pores"]


def test_volumes_need_no_set_to_be_named(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(16) % 2
    noise = rng.normal(size=(16, 8, 12, 12))
    blocks = [block[::4].repeat(4, axis=0) if label else block for block, label in zip(noise, labels, strict=True)]
    paths = [tmp_path / f"{number}.tif" for number in range(16)]
    for path, block in zip(paths, blocks, strict=True):
        tifffile.imwrite(path, block, photometric="minisblack")
    tk.TextureClassifier().fit(paths[:12], labels[:12]).save(tmp_path / "model.tkm")
    model = tk.load_model(tmp_path / "model.tkm")
    assert model.features == "radiomics"
    assert model.score(paths[12:], labels[12:]) == model.score(blocks[12:], labels[12:]) == 1
    assert np.abs(tk.TextureRegressor().fit(paths[:12], labels[:12]).predict(paths[12:]) - labels[12:]).max() < 0.4


def test_statistics_do_not_mix_eight_bits_with_other_depths():
    images, labels = examples(("pores", "weave"), 3)
    wide = [image.astype(np.uint16) * 257 for image in images]
    model = tk.TextureClassifier("statistics", "nearest").fit(wide, labels)
    assert model.predict([wide[0].astype(np.float32)]).tolist() == ["pores"]
    with pytest.raises(tk.InputError, match=r"8-bit.*units of 16-bit"):
        model.predict(images[:1])
