import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import texturekit as tk
from texturekit.features import registry as sets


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
    paths = labelled[0][:3]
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
    with pytest.raises(tk.InputError, match="give it a table"):
        tk.TextureClassifier().fit(table.add_prefix("my_"), labels).predict(paths)


def test_chosen_columns_need_only_their_families(labelled, monkeypatch):
    model = tk.TextureClassifier(classifier="nearest", columns=["rho_0_1", "mean_entropy_0"]).fit(*labelled)
    monkeypatch.setitem(sets.VIEWS, "canny", pytest.fail)
    assert model.model_.settings.families == ("mean", "correlative") and model.score(*labelled) == 1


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
    assert not model.unfamiliar(labelled[0]).any()
    assert model.unfamiliar([np.random.default_rng(0).random((48, 48)), np.zeros((48, 48))]).all()


def test_the_selector(labelled):
    table, labels = tk.extract(labelled[0], "correlative"), labelled[1]
    selector = tk.SubsetSelector(2).set_output(transform="pandas")
    best = tk.select(table, labels, size=2, outer_folds=0).subsets[0].features
    assert list(selector.fit_transform(table, labels).columns) == best
    assert (
        cross_val_score(make_pipeline(tk.SubsetSelector(2), RidgeClassifier()), table.to_numpy(), labels, cv=2).min()
        > 0.17
    )


def test_a_fixed_value_range_refuses_another_bit_depth(labelled):
    model = tk.TextureClassifier("glcm", value_range=(0, 256)).fit(*labelled)
    with pytest.raises(tk.InputError, match=r"16-bit.*8-bit"):
        model.predict([tk.read_image(labelled[0][0]) * np.uint16(257)])
