"""scikit-learn's contract."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import texturekit as tk
from texturekit.studies.synthetic import examples


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(scope="module")
def table():
    y = np.repeat([1, 2, 3], 20)
    return pd.DataFrame(np.random.default_rng(0).normal(size=(60, 6)) + y[:, None], columns=list("abcdef")), y


@pytest.fixture(scope="module")
def masked():
    """Only the middle of each image tells its class; the rest shows either class at random."""
    rng = np.random.default_rng(0)
    middles, labels = examples(("pores", "weave"), 12, side=32)
    surroundings = examples(("pores", "weave"), 12, side=96)[0]
    mask = np.pad(np.ones((32, 32), bool), 32)
    images = [
        np.where(mask, np.pad(one, 32), surroundings[i]) for one, i in zip(middles, rng.permutation(24), strict=True)
    ]
    return images, np.array(labels), [mask] * 24


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [tk.TextureClassifier(), tk.TextureRegressor(), tk.SubsetSelector(1)], ids=str)
def test_scikit_learns_own_checks(estimator):
    results = estimator_checks.check_estimator(estimator.set_params(jobs=1))
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
    ],
)
def test_the_checks_that_need_no_table_hold_for_the_transformer(check):
    check("TextureFeatures", tk.TextureFeatures())


def test_an_outside_classifier_does_as_it_would_alone(table):
    X, y = table
    weighted = LogisticRegression(class_weight={1: 1000})
    ours = tk.TextureClassifier(classifier=weighted).fit(X, y)
    weighted.fit(X.to_numpy(), y)
    assert_array_equal(ours.predict(X), weighted.predict(X.to_numpy()))
    assert_allclose(ours.predict_proba(X[:1]), weighted.predict_proba(X[:1].to_numpy()))
    assert tk.TextureClassifier(classifier=RidgeClassifier()).fit(X, y).predict_proba(X[:1]).tolist() == [[1, 0, 0]]
    search = GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=GroupKFold(2))
    assert tk.TextureClassifier(classifier=search).fit(X, y, groups=np.arange(60) % 4).score(X, y) > 0.8


def test_masks_reach_every_step_of_cross_validation(masked, routing):
    images, labels, masks = masked
    for model in (
        tk.TextureClassifier("lbp").set_fit_request(masks=True).set_predict_request(masks=True),
        make_pipeline(tk.TextureFeatures("lbp"), tk.TextureClassifier("lbp")),
        make_pipeline(tk.TextureFeatures("lbp").set_transform_request(masks=True), StandardScaler(), RidgeClassifier()),
    ):
        assert cross_val_score(model, images, labels, params={"masks": masks}, cv=2, error_score="raise").min() > 0.9
    numbers = (labels == "pores") * 10.0
    assert cross_val_score(tk.TextureRegressor("lbp"), images, numbers, params={"masks": masks}, cv=6).size == 6
    assert (
        tk.TextureRegressor("lbp")
        .fit(images[::2], numbers[::2], masks=masks[::2])
        .score(images[1::2], numbers[1::2], masks=masks[1::2])
        > 0.7
    )


@pytest.mark.parametrize("routed", [False, True])
def test_masks_that_scikit_learn_drops_are_an_error_and_masked_arrays_serve(masked, routed):
    images, labels, masks = masked
    hidden = [np.ma.masked_array(image, ~mask) for image, mask in zip(images, masks, strict=True)]
    pipeline = make_pipeline(tk.TextureFeatures("lbp"), StandardScaler(), RidgeClassifier())
    for model, name in ((tk.TextureClassifier("lbp"), "masks"), (pipeline, "texturefeatures__masks")):
        given = {"params": {"masks" if routed else name: masks}, "cv": 2}
        with sklearn.config_context(enable_metadata_routing=routed):
            with pytest.raises(tk.InputError, match="masked array"):
                cross_val_predict(model, images, labels, **given)
            with pytest.raises(tk.InputError, match="masked array"):
                cross_val_score(model, images, labels, scoring="accuracy", error_score="raise", **given)
            assert cross_val_score(model, hidden, labels, scoring="accuracy", cv=2).min() > 0.9
    model = tk.TextureClassifier("lbp").fit(images, labels, masks=masks)
    assert len(model.predict(images, masks=[None] * len(images))) == len(images)


def test_groups_reach_the_splitter_and_the_estimator(routing):
    """Each group repeats one row with a little noise, so only whole groups show how large the errors are."""
    rng = np.random.default_rng(0)
    groups = np.arange(400) // 4
    X = rng.normal(size=(100, 5))[groups] + 0.01 * rng.normal(size=(400, 5))
    y = rng.normal(size=100)[groups]

    def coverage(pipeline, X, y):
        low, high = pipeline[-1].predict_interval(pipeline[:-1].transform(X)).T
        return np.mean((low <= y) & (y <= high))

    pipeline = make_pipeline(StandardScaler(), tk.TextureRegressor())
    assert cross_val_score(pipeline, X, y, cv=GroupKFold(4), params={"groups": groups}, scoring=coverage).mean() > 0.8


def test_an_array_of_our_features_is_learnt_as_their_table_is():
    images, labels = examples(("fibres", "grains", "pores"), 6)
    pipeline = make_pipeline(tk.TextureFeatures(), tk.TextureClassifier()).fit(images[::2], labels[::2])
    alone = tk.TextureClassifier().fit(tk.extract(images[::2]), labels[::2])
    assert_allclose(pipeline.predict_proba(images[1::2]), alone.predict_proba(images[1::2]), atol=1e-6)
    with pytest.raises(tk.InputError, match="give it a table"):
        pipeline[-1].predict(images)


def test_two_axes_are_one_image_or_a_table_by_what_the_model_learnt_from():
    images, labels = examples(("pores", "weave"), 6)
    table = tk.extract(images, "lbp")
    from_images = tk.TextureClassifier("lbp").fit(images, labels)
    from_table = tk.TextureClassifier().fit(table, labels)
    assert from_images.predict(images[0]).tolist() == from_table.predict(images[0]).tolist() == ["pores"]
    with pytest.warns(UserWarning, match="feature names"):
        assert_array_equal(from_table.predict_proba(table.to_numpy()), from_table.predict_proba(table))
    with pytest.raises(tk.InputError, match="one image, or rows"):
        from_images.predict(table.to_numpy())


@pytest.mark.parametrize("kind", [tk.TextureClassifier, tk.TextureRegressor])
def test_a_table_leaves_its_columns_on_the_estimator(table, kind, tmp_path):
    X, y = table
    kind().fit(X, y).save(tmp_path / "model.tkm")
    for model in (kind().fit(X, y), tk.load_model(tmp_path / "model.tkm")):
        assert (model.n_features_in_, model.feature_names_in_.tolist()) == (6, list("abcdef"))
    assert not hasattr(kind().fit(X, y).fit(X.to_numpy(), y), "feature_names_in_")


def test_named_sets_pick_their_columns_from_a_table_that_has_them(table):
    images, labels = examples(("pores", "weave"), 3)
    model = tk.TextureClassifier("correlative", "bayes").fit(tk.extract(images, "lbp,correlative"), labels)
    assert model.model_.inputs.names == tuple(tk.extract(images, "correlative").columns)
    assert tk.TextureClassifier("multiscale", "bayes").fit(*table).model_.inputs.names == tuple("abcdef")
    steps = tk.TextureFeatures("correlative"), tk.SubsetSelector(2), tk.TextureClassifier("correlative")
    assert make_pipeline(*steps).set_output(transform="pandas").fit(images, labels)[-1].n_features_in_ == 2


def test_hidden_values_of_a_masked_table_are_missing(table):
    X, y = table
    hidden = np.ma.masked_array(np.column_stack([X, y]), np.arange(7) == np.full((60, 1), 6))
    model = tk.TextureClassifier().fit(hidden, y)
    assert_array_equal(model.predict_proba(hidden), model.fit(hidden.filled(np.nan), y).predict_proba(hidden))


@pytest.mark.parametrize("kind", [tk.TextureFeatures, tk.TextureClassifier, tk.TextureRegressor])
def test_an_option_that_the_sets_do_not_heed_is_refused(kind):
    with pytest.raises(tk.InputError, match="levels has no effect"):
        kind("multiscale", levels=8).fit(examples(("pores", "weave"), 2)[0], [0, 0, 1, 1])


def test_columns_can_be_an_array_of_names():
    names = tk.TextureFeatures("haralick").get_feature_names_out()[:3]
    model = tk.TextureClassifier(columns=names).fit(*examples(("pores", "weave"), 3))
    assert model.model_.inputs.names == tuple(names)
