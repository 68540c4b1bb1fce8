"""The backbone and its weights. These tests download DINOv2-small, once."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import texturekit as tk
from reference import dinov2
from texturekit._core.errors import InputError
from texturekit._core.parallel import serial_libraries
from texturekit.features.deep import Deep, backbone, graph
from texturekit.features.deep.backbone import Backbone, load_backbone
from texturekit.features.deep.weights import DEFAULT_WEIGHTS, find_weights
from texturekit.features.names import settings_for_columns
from texturekit.features.settings import Settings
from texturekit.studies.synthetic import texture


def photograph(height, width):
    random = np.random.default_rng(0)
    return np.dstack([texture(name, (height, width), random) for name in ("pores", "weave", "pores")]) / np.float32(255)


@pytest.fixture(scope="module")
def tensors():
    return load_file(find_weights(DEFAULT_WEIGHTS).file())


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(backbone.platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path, tensors, cache_folder):
    """The first layer alone, as a network of its own."""
    first = {name: values for name, values in tensors.items() if "layer." not in name or "layer.0." in name}
    save_file(first, tmp_path / "model.safetensors")
    config = {"model_type": "dinov2", "hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def test_the_graph_is_dinov2(tensors, cache_folder):
    image = photograph(56, 84)
    with serial_libraries:
        expected = dinov2.layers(tensors, 6, image)
    exact = Backbone(find_weights(DEFAULT_WEIGHTS), quantised=False)
    grids, summaries = exact.encode(image, range(1, 13), range(1, 13))
    for layer, wanted in enumerate(expected, 1):
        tokens = np.vstack([summaries[layer], *grids[layer]])
        np.testing.assert_allclose(tokens, wanted, atol=2e-4 * abs(wanted).max())
    np.testing.assert_allclose(exact.encode(image, (), [12]).summaries[12], expected[-1][0], atol=1e-3)
    assert np.corrcoef(class_token(image), expected[-1][0])[0, 1] > 0.98
    patches = exact.token_grids(image, (2, 5))
    np.testing.assert_allclose(patches[5][1, 2], expected[4][1 + 6 + 2], atol=1e-3)
    assert {layer: tokens.shape for layer, tokens in patches.items()} == {2: (4, 6, 384), 5: (4, 6, 384)}


@pytest.fixture
def with_registers(folder):
    """The same layer, with three random registers. Its tensors are returned."""
    own = load_file(folder / "model.safetensors")
    own["embeddings.register_tokens"] = np.random.default_rng(0).normal(0, 0.1, (1, 3, 384)).astype(np.float32)
    save_file(own, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "dinov2_with_registers", "num_register_tokens": 3}
    (folder / "config.json").write_text(json.dumps(config))
    return own


def test_registers_join_the_tokens_and_their_positions_are_antialiased(folder, with_registers):
    exact = Backbone(find_weights(str(folder)), quantised=False)
    for shape in ((42, 70), (14, 560)):  # the second stretches the positions along one axis
        image = photograph(*shape)
        with serial_libraries:
            [expected] = dinov2.layers(with_registers, 6, image)
        grids, summaries = exact.encode(image, [1], [1])
        np.testing.assert_allclose(np.vstack([summaries[1], *grids[1]]), expected, atol=2e-5 * abs(expected).max())


def test_registers_that_the_config_does_not_state_are_refused(folder, with_registers):
    config = folder / "config.json"
    config.write_text(config.read_text().replace("dinov2_with_registers", "dinov2"))
    with pytest.raises(InputError, match="does not hold the DINOv2 of its config"):
        Deep(str(folder)).prepare()


def test_one_huge_token_does_not_round_the_others_away():
    import onnxruntime

    random = np.random.default_rng(0)
    tokens, weights, bias = (random.random(shape, np.float32) - 0.1 for shape in ((1, 5, 64), (8, 64), 8))
    tokens[0, 0, 0] = 1e4
    writer = graph._Graph(quantised=True)
    session = onnxruntime.InferenceSession(writer.serialise(writer.linear_by_token("input", weights, bias), 64))
    [[found]] = session.run(None, {"input": tokens})
    np.testing.assert_allclose(found[1:], tokens[0, 1:] @ weights.T + bias, rtol=0.02)


def test_a_saved_model_keeps_the_rounding_that_it_was_trained_with(folder, with_registers):
    images = [photograph(28, 28) ** power for power in (1, 1.1, 3, 3.3)]

    def train(name, weights):
        model = tk.TextureClassifier("deep", weights=weights).fit(images, [0, 0, 1, 1])
        model.save(folder / name)
        return model.predict_proba(images)

    coarse = train("coarse.tkm", f"{folder}#coarse")
    fine = train("fine.tkm", str(folder))
    assert not np.array_equal(coarse, fine)
    tk.load_model(folder / "coarse.tkm", weights=folder).save(folder / "again.tkm")
    for name, expected in (("coarse.tkm", coarse), ("again.tkm", coarse), ("fine.tkm", fine)):
        np.testing.assert_array_equal(tk.load_model(folder / name).predict_proba(images), expected)
    with pytest.raises(InputError, match=f"other weights.*{find_weights(str(folder)).sha256}$"):
        tk.load_model(folder / "fine.tkm", weights="facebook/dinov2-with-registers-small")


@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1), st.integers(1, 40))
def test_no_pair_of_8_bit_weights_can_saturate_16_bits(seed, pairs):
    weights = np.random.default_rng(seed).normal(1, 1, (2 * pairs, 5)) * [0, 1e-6, 1, -1, 50]
    rounded, scales = graph.quantise(weights)
    assert 255 * abs(rounded[0::2].astype(int) + rounded[1::2]).max() < 2**15
    assert (abs(rounded * scales - weights) <= 0.501 * scales).all()


def class_token(image):
    return load_backbone().encode(image, (), [12]).summaries[12]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_processes_get_the_same_bits():
    image = photograph(42, 42)
    expected = class_token(image)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(class_token, [image] * 6)), [expected] * 6)
    if hasattr(os, "fork"):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.testing.assert_array_equal(pool.apply_async(class_token, [image]).get(60), expected)


def first_tokens(weights):
    return Backbone(weights).token_grids(photograph(28, 28), [1])[1]


def flip_a_bit(path, position):
    content = bytearray(path.read_bytes())
    content[position(content)] ^= 1
    path.write_bytes(content)


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in change(members).items():
            archive.writestr(name, content)


DIRECTORY = b"PK\x01\x02"  # starts an entry in a zip's list of members
DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "a weight": lambda path: flip_a_bit(path, lambda content: len(content) // 2),
    "the flag for encryption": lambda path: flip_a_bit(path, lambda content: content.rindex(DIRECTORY) + 8),
    "the compression": lambda path: flip_a_bit(path, lambda content: content.rindex(DIRECTORY) + 10),
    "a lost stage": lambda path: rewrite(path, lambda old: {name: old[name] for name in old if name != "layer1"}),
    "a garbled stage": lambda path: rewrite(path, lambda old: old | {"class": b"garbled"}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_graph_is_built_again_once(folder, cache_folder, monkeypatch, damage):
    weights = find_weights(str(folder))
    expected = first_tokens(weights)
    [copy] = (cache_folder / "networks").iterdir()
    DAMAGE[damage](copy)
    np.testing.assert_array_equal(first_tokens(weights), expected)
    monkeypatch.delattr(graph, "write_stages")
    np.testing.assert_array_equal(first_tokens(weights), expected)


def test_a_cache_that_cannot_be_written_stops_nothing(folder, cache_folder):
    cache_folder.write_text("a file, where the folder should be")
    assert first_tokens(find_weights(str(folder))).shape == (2, 2, 384)


@pytest.fixture
def hub(folder, monkeypatch):
    """A Hub that serves `folder`. As in the real one, only a forced download replaces a cached file."""
    cached = folder / "hub" / "model.safetensors"
    cached.parent.mkdir()
    shutil.copy(folder / cached.name, cached)
    downloads = []

    def download(source, name, revision, force_download):
        if force_download or not cached.with_name(name).exists():
            downloads.append(name)
            shutil.copy(folder / name, cached.with_name(name))
        return str(cached.with_name(name))

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: str(cached))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    published = replace(find_weights(str(folder)), source="someone/network", revision="1")
    return SimpleNamespace(weights=published, cached=cached, downloads=downloads)


@pytest.mark.parametrize("damage", ["empty", "cut", "a weight"])
def test_damaged_weights_are_downloaded_again(hub, folder, damage):
    DAMAGE[damage](hub.cached)
    assert np.isfinite(first_tokens(hub.weights)).all()
    assert hub.weights.checked_file().read_bytes() == (folder / "model.safetensors").read_bytes()
    assert hub.downloads.count("model.safetensors") == 1


def test_weights_that_arrive_damaged_again_get_one_line(hub, folder):
    DAMAGE["cut"](hub.cached)
    DAMAGE["cut"](folder / "model.safetensors")
    with pytest.raises(InputError, match="damaged even after a new download"):
        Backbone(hub.weights)
    assert hub.downloads.count("model.safetensors") == 1


def test_a_users_own_damaged_weights_are_left_alone(hub, folder):
    before_the_damage = find_weights(str(folder))
    DAMAGE["cut"](folder / "model.safetensors")
    damaged = (folder / "model.safetensors").read_bytes()
    for weights, message in ((before_the_damage, "changed while"), (find_weights(str(folder)), "copy it again")):
        with pytest.raises(InputError, match=message):
            Backbone(weights)
    assert (folder / "model.safetensors").read_bytes() == damaged
    assert not hub.downloads


def test_columns_name_the_weights_and_never_their_folder(folder, tensors):
    default = Settings.of("deep")
    copied = Settings.of("deep", weights=find_weights(DEFAULT_WEIGHTS).file().parent)
    assert (copied.names, copied.fingerprint()) == (default.names, default.fingerprint())
    for name in ("base", "large", "with-registers-small", "with-registers-base", "with-registers-large"):
        other = Settings.of("deep", weights=f"facebook/dinov2-{name}")
        assert other.names[0].endswith(f"@weights=facebook/dinov2-{name}@rounding=token")
        assert settings_for_columns(other.names) == other
    own = Settings.of("deep", weights=folder)
    assert own.names[0] == f"deep_class1_0@weights=sha256-{own.fingerprint()[:12]}"
    before = own.fingerprint()
    save_file({"other": np.zeros(3)}, folder / "model.safetensors")
    assert own.fingerprint() != before


def test_columns_with_no_rounding_in_their_names_were_rounded_coarsely():
    names = [name.removesuffix("@rounding=token") for name in Settings.of("deep", weights="facebook/dinov2-base").names]
    names += Settings.of("multiscale").names
    settings = settings_for_columns(names)
    assert set(settings.names) == set(names)
    assert find_weights(settings.options["weights"]).coarse


@pytest.mark.parametrize("features", ["deep", "deep,lbp"])
def test_a_table_from_weights_in_a_folder_is_a_table_of_features(folder, tmp_path, features):
    paths = [tmp_path / f"{number}.npy" for number in range(4)]
    for path, power in zip(paths, (1, 1.1, 3, 3.3), strict=True):
        np.save(path, photograph(28, 28)[..., 0] ** power)
    table = tk.extract(paths, features, weights=folder).set_axis(paths).rename_axis("path")
    table.assign(label=list("aabb")).to_csv(tmp_path / "table.csv")
    model = tk.TextureClassifier().fit(tmp_path / "table.csv")
    assert [column.name for column in model.model_.inputs.columns] == list(table)
    assert model.predict(table).tolist() == list("aabb")
    with pytest.raises(InputError, match="table"):
        model.predict(paths)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", None, "cannot read the weights .*model.safetensors"),
        ("model.safetensors", "version 1 of a pointer to a large file", "model.safetensors is damaged"),
        ("config.json", '{"model_type": "resnet"}', "does not describe"),
        ("config.json", "[", "does not describe"),
    ],
)
def test_a_bad_folder_gets_one_line(folder, name, content, message):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Deep(str(folder)).prepare()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match="deep extra"):
        Backbone(find_weights(DEFAULT_WEIGHTS))


def test_a_download_states_its_size_and_cached_weights_need_none(tensors, monkeypatch, caplog):
    revisions = []
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, revision, **options: revisions.append(revision) or "file"
    )
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", revisions.append)
    weights = find_weights(DEFAULT_WEIGHTS)
    size = weights.file().stat().st_size
    assert not revisions
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: None)
    weights.file()
    assert revisions
    assert all(weights.revision in asked for asked in revisions)
    assert f"({size / 1e6:.0f} MB)" in caplog.text


def test_a_failed_download_gets_one_line_for_all_the_images(textures, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "texturekit", "extract", textures, "--features", "deep", "-o", tmp_path / "t.csv"]
    done = subprocess.run(command, env=offline, capture_output=True, text=True)
    inferred, line = done.stderr.splitlines()
    assert inferred.startswith("texturekit: data: ")
    assert done.returncode == 2
    assert "cannot download facebook/dinov2-small" in line
    assert "--weights" in line
