"""Where a network's weights come from, and which weights they are."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from texturekit._core.errors import InputError, import_extra

log = logging.getLogger("texturekit")

DEFAULT_WEIGHTS = "facebook/dinov2-small"
WEIGHTS_FILE = "model.safetensors"
_CONFIG_FILE = "config.json"
_TAG_DIGITS = 12  # of the hash, in the names of columns


class Shape(NamedTuple):
    """A transformer's size."""

    width: int  # of a token
    heads: int
    depth: int  # the number of layers


@dataclass(frozen=True)
class Weights:
    """`source` is a repository on the Hugging Face Hub if there is a `revision`, and otherwise a folder."""

    source: str
    sha256: str
    shape: Shape
    revision: str = ""
    megabytes: int = 0

    @property
    def tag(self) -> str:
        """What stands for them in a column's name, wherever they are kept."""
        for published in _PUBLISHED.values():
            if published.sha256 == self.sha256:
                return published.source
        return f"sha256-{self.sha256[:_TAG_DIGITS]}"

    def file(self) -> Path:
        """The safetensors file, which is downloaded unless the Hub's cache has it."""
        if not self.revision:
            return Path(self.source, WEIGHTS_FILE)
        hub = import_extra("huggingface_hub", "deep")
        cached = hub.try_to_load_from_cache(self.source, WEIGHTS_FILE, revision=self.revision)
        if isinstance(cached, str):
            return Path(cached)
        try:
            with _silenced("huggingface_hub"):
                # Unlike a download, this does not retry for half a minute on a machine with no network.
                hub.get_hf_file_metadata(hub.hf_hub_url(self.source, WEIGHTS_FILE, revision=self.revision))
                log.warning("downloading %s (%d MB) from the Hugging Face Hub, once", self.source, self.megabytes)
                hub.hf_hub_download(self.source, _CONFIG_FILE, revision=self.revision)  # so that the folder is whole
                return Path(hub.hf_hub_download(self.source, WEIGHTS_FILE, revision=self.revision))
        except Exception as error:  # the Hub's client, its HTTP library and the disk each fail in their own ways
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise InputError(
                f"cannot download {self.source} from the Hugging Face Hub ({cause}); check the network and try "
                f"again, or copy its {_CONFIG_FILE} and {WEIGHTS_FILE} to a folder and give that with --weights"
            ) from error


_PUBLISHED = {
    weights.source: weights
    for weights in (
        Weights(
            DEFAULT_WEIGHTS,
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
            Shape(width=384, heads=6, depth=12),
            revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
            megabytes=88,
        ),
        Weights(
            "facebook/dinov2-base",
            "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
            Shape(width=768, heads=12, depth=12),
            revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
            megabytes=346,
        ),
    )
}


def checked_source(name: str, value: object) -> str:
    """A published network's name, or a folder's absolute path, which holds for workers in other folders too."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a folder, or one of {', '.join(_PUBLISHED)}, not {value!r}")
    source = os.fspath(value)
    return source if source in _PUBLISHED else os.path.abspath(os.path.expanduser(source))


def find_weights(source: str) -> Weights:
    """Identify the weights, without a download."""
    if source in _PUBLISHED:
        return _PUBLISHED[source]
    try:
        files = [os.stat(Path(source, name)) for name in (_CONFIG_FILE, WEIGHTS_FILE)]
        return _in_folder(source, tuple((file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files))
    except OSError as error:
        raise InputError(
            f"cannot read the weights {error.filename}: {str(error.strerror).lower()}; --weights takes a folder with "
            f"{_CONFIG_FILE} and {WEIGHTS_FILE}, or {' or '.join(_PUBLISHED)}"
        ) from error


@lru_cache(maxsize=8)
def _in_folder(folder: str, stamps: tuple[object, ...]) -> Weights:
    """`stamps` changes with the files, so that they are hashed once, and again after an edit."""
    shape = _read_shape(Path(folder, _CONFIG_FILE))
    return Weights(folder, file_hash(Path(folder, WEIGHTS_FILE)), shape)


def _read_shape(path: Path) -> Shape:
    try:
        config = json.loads(path.read_bytes())
        shape = Shape(int(config["hidden_size"]), int(config["num_attention_heads"]), int(config["num_hidden_layers"]))
        usable = config["model_type"] == "dinov2" and min(shape) > 0 and shape.width % shape.heads == 0
        usable = usable and not config.get("use_swiglu_ffn")
    except (KeyError, TypeError, ValueError):
        usable = False
    if not usable:
        raise InputError(f"{path} does not describe a small, base or large DINOv2; give the folder of one")
    return shape


def file_hash(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _silenced(library: str) -> Iterator[None]:
    """The Hub's client logs each retry, and our error says the same in one line."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
