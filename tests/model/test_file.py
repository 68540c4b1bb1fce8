import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import texturekit as tk
from texturekit.estimators import file
from texturekit.learn.pipeline import CLASSIFIERS

SAVED = Path(__file__).with_name("saved")


@pytest.fixture(scope="module")
def trained(textures, tmp_path_factory):
    paths, folder = sorted(textures.glob("*/*.png")), tmp_path_factory.mktemp("models")
    table = tk.extract(paths, "correlative", max_lag=2)
    models = {name: tk.TextureClassifier("correlative", name, pca=4, max_lag=2) for name in CLASSIFIERS}
    for name, model in models.items():
        model.fit(paths, [path.parent.name for path in paths]).save(folder / name)
    return models, folder, table


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return target


def npy(array):
    np.save(buffer := io.BytesIO(), array, allow_pickle=True)
    return buffer.getvalue()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_saved_model_predicts_the_same(trained, name):
    models, folder, table = trained
    loaded = tk.load_model(folder / name)
    assert_array_equal(loaded.predict_proba(table), models[name].predict_proba(table))
    assert_array_equal(loaded.unfamiliar(table * 1.2), models[name].unfamiliar(table * 1.2))
    assert loaded.get_params() == models[name].get_params()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_models_of_format_one_predict_as_when_they_were_saved(name):
    """Never regenerate these files: users' models depend on what they pin."""
    expected, images = json.loads((SAVED / "predictions.json").read_text())[name], sorted(SAVED.glob("*.png"))
    model = tk.load_model(SAVED / f"{name}.tkm")
    assert model.predict(images).tolist() == expected["predictions"]
    assert model.unfamiliar(images).tolist() == expected["unfamiliar"]
    assert_allclose(model.predict_proba(images), expected["probabilities"], atol=1e-3)


def test_features_are_those_that_saved_models_learnt_from():
    expected = np.load(SAVED / "features.npz")
    table = tk.extract(sorted(SAVED.glob("*.png")), "multiscale,lbp,spectral,gaussian,correlative,glcm")
    assert_allclose(table[expected["columns"]], expected["values"], rtol=2e-3, atol=2e-3)


@settings(max_examples=300)
@given(st.sampled_from(list(CLASSIFIERS)), st.integers(0, 2**32 - 1))
def test_damaged_bytes_give_a_clear_error_or_the_same_model(trained, tmp_path, name, seed):
    models, folder, table = trained
    rng, data = np.random.default_rng(seed), bytearray((folder / name).read_bytes())
    at = rng.integers(len(data)) if seed % 2 else len(data) - rng.integers(1, 900)
    data[at : at + rng.choice([1, 4, 10**6])] = rng.bytes(rng.choice([0, 1, 4]))
    (tmp_path / "m").write_bytes(data)
    try:
        loaded = tk.load_model(tmp_path / "m")
    except tk.InputError as error:
        assert "\n" not in str(error)
    else:
        assert_array_equal(loaded.predict_proba(table), models[name].predict_proba(table))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_array_is_checked(trained, tmp_path, name):
    with zipfile.ZipFile(trained[1] / name) as archive:
        arrays = {member: np.load(archive.open(member)) for member in archive.namelist() if member.endswith(".npy")}
    for member, values in arrays.items():
        out_of_range = np.full_like(values, np.nan if values.dtype.kind == "f" else -1)
        for wrong in (values[None], values.ravel()[:0], out_of_range, values.astype(object), values.astype(complex)):
            path = rewritten(trained[1] / name, tmp_path / "m", lambda all, new={member: npy(wrong)}: all.update(new))  # noqa: B008
            with pytest.raises(tk.InputError, match="damaged"):
                tk.load_model(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "newer model format 2.*upgrade"),
        ({"classes": ["a", "b"]}, "damaged"),
        ({"columns": ["rho_0_1"]}, "damaged"),
        ({"classifier": "os.system"}, "damaged"),
        ({"features": {"families": ["correlative"], "max_lag": 10**9}}, "damaged"),
        ({"shape": [0, 0]}, "damaged"),
    ],
)
def test_the_document_is_checked(trained, tmp_path, change, message):
    def edit(members):
        members["model.json"] = json.dumps(json.loads(members["model.json"]) | change)

    with pytest.raises(tk.InputError, match=message):
        tk.load_model(rewritten(trained[1] / "nearest", tmp_path / "m", edit))


def test_the_unpacked_size_is_limited(trained, monkeypatch):
    monkeypatch.setattr(file, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(tk.InputError, match="limit"):
        tk.load_model(trained[1] / "kernel")


def test_a_failed_save_keeps_the_earlier_file(trained, tmp_path, monkeypatch):
    (tmp_path / "m").write_text("earlier")
    monkeypatch.setattr(np, "save", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trained[0]["bayes"].save(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
