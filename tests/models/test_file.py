import hashlib
import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import texturekit as tk
from texturekit.classification.model import ClassModel
from texturekit.dataset.loading import load_samples
from texturekit.features.settings import Settings
from texturekit.learn.pipeline import CLASSIFIERS, Learner
from texturekit.models import archive
from texturekit.models.file import save_model

SAVED = Path(__file__).with_name("saved")
KINDS = [*CLASSIFIERS, "numbers"]


@pytest.fixture(scope="module")
def trained(textures, tmp_path_factory):
    paths = sorted(textures.glob("*/*.png"))
    folder = tmp_path_factory.mktemp("models")
    models = {name: tk.TextureClassifier("correlative", name, pca=4, max_lag=2) for name in CLASSIFIERS}
    for model in models.values():
        model.fit(paths, [path.parent.name for path in paths])
    models["numbers"] = tk.TextureRegressor("correlative", max_lag=2).fit(paths, 2.0 ** (np.arange(48) // 8))
    for name, model in models.items():
        model.save(folder / name)
    return models, folder, tk.extract(paths, "correlative", max_lag=2)


def answers(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict_interval(X)


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as zipped:
        members = {name: zipped.read(name) for name in zipped.namelist()}
    change(members)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in members.items():
            zipped.writestr(name, content)
    return target


def npy(array):
    np.save(buffer := io.BytesIO(), array, allow_pickle=True)
    return buffer.getvalue()


@pytest.mark.parametrize("name", KINDS)
def test_a_saved_model_predicts_the_same(trained, name):
    models, folder, table = trained
    loaded = tk.load_model(folder / name)
    assert_array_equal(answers(loaded, table), answers(models[name], table))
    assert_array_equal(loaded.unfamiliar(table * 1.2), models[name].unfamiliar(table * 1.2))
    assert type(loaded) is type(models[name])
    assert loaded.get_params() == models[name].get_params()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_models_of_format_one_predict_as_when_they_were_saved(name):
    """Never regenerate these files: users' models depend on what they pin."""
    expected, images = json.loads((SAVED / "predictions.json").read_text())[name], sorted(SAVED.glob("*.png"))
    model = tk.load_model(SAVED / f"{name}.tkm")
    assert model.predict(images).tolist() == expected["predictions"]
    assert model.unfamiliar(images).tolist() == expected["unfamiliar"]
    assert_allclose(model.predict_proba(images), expected["probabilities"], atol=1e-3)


@pytest.mark.parametrize("name", ["three_channels", "tagged_alpha", "one_band", "volumes"])
def test_models_of_format_one_read_files_as_they_did_before_images_had_channels(name, tmp_path):
    folder = SAVED.with_name("saved_1_channels")
    expected = json.loads((folder / "predictions.json").read_text())[name]
    tk.load_model(folder / f"{name}.tkm").save(tmp_path / "again.tkm")
    for path in (folder / f"{name}.tkm", tmp_path / "again.tkm"):
        probabilities = tk.load_model(path).predict_proba([folder / expected["image"]])
        assert_allclose(probabilities[0], expected["probabilities"], atol=1e-4)


@pytest.mark.parametrize(
    ("version", "name"),
    [(2, "kernel"), (2, "tiles"), (2, "channels"), (2, "numbers"), (2, "volumes"), (3, "scaled"), (3, "numbers")],
)
def test_models_of_later_formats_predict_as_when_they_were_saved(version, name):
    """Never regenerate these files either."""
    folder = SAVED.with_name(f"saved_{version}")
    expected = json.loads((folder / "predictions.json").read_text())[name]
    images = [SAVED.parent / image for image in expected["images"]]
    model = tk.load_model(folder / f"{name}.tkm")
    assert_allclose(answers(model, images), expected["answers"], rtol=1e-3, atol=1e-3)
    assert model.unfamiliar(images).tolist() == expected["unfamiliar"]


@pytest.mark.parametrize("name", ["colour", "grey", "regions", "volume"])
def test_models_of_pixels_segment_as_when_they_were_saved(name):
    """Never regenerate these files either."""
    folder = SAVED.with_name("saved_4")
    expected = np.load(folder / "pixels.npz")
    codes, confidence = (each[..., ::4, ::4] for each in tk.load_model(folder / f"{name}.tkm").segment(expected[name]))
    assert_allclose(confidence, expected[f"{name}_confidence"], atol=2e-3)
    assert (codes == expected[f"{name}_codes"])[confidence > 0.51].all()


def test_features_are_those_that_saved_models_learnt_from():
    expected = np.load(SAVED / "features.npz")
    table = tk.extract(sorted(SAVED.glob("*.png")), "multiscale,lbp,spectral,gaussian,correlative,glcm")
    assert_allclose(table[expected["columns"]], expected["values"], rtol=2e-3, atol=2e-3)


@settings(max_examples=200)
@given(st.sampled_from(KINDS), st.integers(0, 2**32 - 1))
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
        assert_array_equal(answers(loaded, table), answers(models[name], table))


@pytest.mark.parametrize("name", KINDS)
def test_every_array_is_checked(trained, tmp_path, name):
    with zipfile.ZipFile(trained[1] / name) as zipped:
        arrays = {member: np.load(zipped.open(member)) for member in zipped.namelist() if member.endswith(".npy")}
    for member, values in arrays.items():
        out_of_range = np.full_like(values, np.nan if values.dtype.kind == "f" else -1)
        for wrong in (values[None], values.ravel()[:0], out_of_range, values.astype(object), values.astype(complex)):
            path = rewritten(trained[1] / name, tmp_path / "m", lambda all, new={member: npy(wrong)}: all.update(new))  # noqa: B008
            with pytest.raises(tk.InputError, match="damaged"):
                tk.load_model(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 6}, "newer model format 6.*upgrade"),
        ({"channel_rules": ["guess"]}, "damaged"),
        ({"task": "os:system"}, "damaged"),
        ({"channels": {"kind": "bands", "numbers": [1, 2], "names": []}}, "damaged"),
        ({"reading": {"tile": 0}}, "damaged"),
        ({"reading": {"band": 2}}, "damaged"),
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


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "grey", "bands", "glcm", "deep"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["kind", "tile"]), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=250)
@given(st.sampled_from(["nearest", "numbers"]), st.data())
def test_any_edit_of_the_document_gives_a_clear_error_or_a_working_model(trained, tmp_path, name, data):
    _, folder, table = trained

    def edit(members):
        document = json.loads(members["model.json"])
        part = data.draw(st.sampled_from([document, document["features"], document["channels"]]))
        part[data.draw(st.sampled_from(sorted(part)))] = data.draw(JSON_VALUES)
        members["model.json"] = json.dumps(document)

    try:
        model = tk.load_model(rewritten(folder / name, tmp_path / "m", edit))
        assert len(model.predict(table[:2])) == 2
        assert len(model.predict([np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)])) == 1
    except tk.InputError as error:
        assert "\n" not in str(error)


def test_a_model_refuses_other_weights_and_takes_its_own_from_any_folder(tmp_path):
    """Identifying weights needs only their files, so these stand in for a network."""
    config = {"model_type": "dinov2", "hidden_size": 2, "num_attention_heads": 1, "num_hidden_layers": 1}
    for folder, content in (("first", b"ours"), ("copy", b"ours"), ("other", b"theirs")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "config.json").write_text(json.dumps(config))
        (tmp_path / folder / "model.safetensors").write_bytes(content)
    measured = Settings.of("deep", weights=tmp_path / "first")
    samples = load_samples(np.random.default_rng(0).random((8, len(measured.names))), list("abababab"))
    samples = replace(samples, columns=measured.columns, settings=measured)
    save_model(ClassModel.fit(samples, Learner("nearest")), tmp_path / "m")
    shutil.rmtree(tmp_path / "first")

    with pytest.raises(tk.InputError, match=r"cannot read the weights.*--weights"):
        tk.load_model(tmp_path / "m")
    with pytest.raises(tk.InputError, match=f"other weights.*{hashlib.sha256(b'ours').hexdigest()}"):
        tk.load_model(tmp_path / "m", weights=tmp_path / "other")
    assert tk.load_model(tmp_path / "m", weights=tmp_path / "copy").weights == str(tmp_path / "copy")
    with pytest.raises(tk.InputError, match="uses no network"):
        tk.load_model(SAVED / "bayes.tkm", weights=tmp_path / "copy")


def test_the_unpacked_size_is_limited(trained, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(tk.InputError, match="limit"):
        tk.load_model(trained[1] / "kernel")


def test_a_failed_save_keeps_the_earlier_file(trained, tmp_path, monkeypatch):
    (tmp_path / "m").write_text("earlier")
    monkeypatch.setattr(np, "save", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trained[0]["bayes"].save(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
