"""The network and its weights. These tests download DINOv2-small, once."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from reference import dinov2
from texturekit._core.errors import InputError
from texturekit._core.parallel import serial_libraries
from texturekit.features.deep import graph, prepared
from texturekit.features.deep.family import Deep
from texturekit.features.deep.network import Network, load_network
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
    monkeypatch.setattr(prepared.platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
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
    exact = Network(find_weights(DEFAULT_WEIGHTS), quantised=False)
    for tokens, wanted in zip(exact.layers(image), expected, strict=True):
        np.testing.assert_allclose(tokens, wanted, atol=2e-4 * abs(wanted).max())
    *_, class_token = exact.layers(image, whole_last=False)
    np.testing.assert_allclose(class_token, expected[-1][:1], atol=1e-3)
    *_, rounded = load_network().layers(image, whole_last=False)
    assert np.corrcoef(rounded[0], expected[-1][0])[0, 1] > 0.98
    patches = exact.patch_tokens(image, (2, 5))
    np.testing.assert_allclose(patches[5][1, 2], expected[4][1 + 6 + 2], atol=1e-3)
    assert {layer: tokens.shape for layer, tokens in patches.items()} == {2: (4, 6, 384), 5: (4, 6, 384)}


@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1), st.integers(1, 40))
def test_no_pair_of_8_bit_weights_can_saturate_16_bits(seed, pairs):
    weights = np.random.default_rng(seed).normal(1, 1, (2 * pairs, 5)) * [0, 1e-6, 1, -1, 50]
    rounded, scales = graph.quantise(weights)
    assert 255 * abs(rounded[0::2].astype(int) + rounded[1::2]).max() < 2**15
    assert (abs(rounded * scales - weights) <= 0.501 * scales).all()


def class_token(image):
    return list(load_network().layers(image))[-1][0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_processes_get_the_same_bits():
    image = photograph(42, 42)
    expected = class_token(image)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(class_token, [image] * 6)), [expected] * 6)
    if hasattr(os, "fork"):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.testing.assert_array_equal(pool.apply_async(class_token, [image]).get(60), expected)


def test_a_graph_is_prepared_once_and_again_if_its_copy_is_damaged(folder, cache_folder, monkeypatch):
    weights = find_weights(str(folder))
    first = prepared.prepared_network(weights, True)
    [copy] = (cache_folder / "networks").iterdir()
    with monkeypatch.context() as patch:
        patch.delattr(graph, "write_stages")
        assert prepared.prepared_network(weights, True) == first
    content = bytearray(copy.read_bytes())
    content[len(content) // 2] ^= 1
    copy.write_bytes(content)
    assert prepared.prepared_network(weights, True) == first


def test_a_cache_that_cannot_be_written_stops_nothing(folder, cache_folder):
    cache_folder.write_text("a file, where the folder should be")
    assert len(list(Network(find_weights(str(folder))).layers(photograph(28, 28)))) == 1


def test_columns_name_the_weights_and_never_their_folder(folder, tensors):
    default = Settings.of("deep")
    copied = Settings.of("deep", weights=find_weights(DEFAULT_WEIGHTS).file().parent)
    assert (copied.names, copied.fingerprint()) == (default.names, default.fingerprint())
    base = Settings.of("deep", weights="facebook/dinov2-base")
    assert settings_for_columns(base.names) == base
    own = Settings.of("deep", weights=folder)
    assert own.names[0] == f"deep_class1_0@weights=sha256-{own.fingerprint()[:12]}"
    before = own.fingerprint()
    save_file({"other": np.zeros(3)}, folder / "model.safetensors")
    assert own.fingerprint() != before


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
        Network(find_weights(DEFAULT_WEIGHTS))


def test_a_download_states_its_size_and_cached_weights_need_none(tensors, monkeypatch, caplog):
    revisions = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: revisions.append(revision) or "file")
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
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert "cannot download facebook/dinov2-small" in line
    assert "--weights" in line
