"""Finding, identifying and downloading the weights of a network."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from texturekit._core.errors import InputError, import_extra

log = logging.getLogger("texturekit")

DEFAULT_WEIGHTS = "facebook/dinov2-small"
_WEIGHTS_FILE = "model.safetensors"
_CONFIG_FILE = "config.json"
_TAG_DIGITS = 12  # of the hash, in the names of columns


class Architecture(NamedTuple):
    """The size of a vision transformer."""

    width: int  # of a token
    heads: int
    depth: int  # the number of layers


def layer_at(twelfths: int, depth: int) -> int:
    """Return the layer, counted from 1, that lies at so many twelfths of a network's depth."""
    return max(twelfths * depth // 12, 1)


@dataclass(frozen=True)
class Weights:
    """A network's weights. `source` is a Hugging Face repository if there is a `revision`, or else a folder."""

    source: str
    sha256: str
    architecture: Architecture
    revision: str = ""
    megabytes: int = 0

    @property
    def tag(self) -> str:
        """The name of the weights in a column's name. It does not depend on where they are kept."""
        for published in _PUBLISHED.values():
            if published.sha256 == self.sha256:
                return published.source
        return f"sha256-{self.sha256[:_TAG_DIGITS]}"

    def file(self) -> Path:
        """Return the safetensors file, which is downloaded unless the Hub's cache has it."""
        if not self.revision:
            return Path(self.source, _WEIGHTS_FILE)
        hub = import_extra("huggingface_hub", "deep")
        cached = hub.try_to_load_from_cache(self.source, _WEIGHTS_FILE, revision=self.revision)
        return Path(cached) if isinstance(cached, str) else self._download()

    def checked_file(self) -> Path:
        """Return the file after a check of its hash. A damaged download is replaced, but never a user's own file."""
        file = self.file()
        if _file_hash(file) == self.sha256:
            return file
        if not self.revision:
            raise InputError(f"{file} changed while it was being read; try again")
        log.warning("%s is damaged, as its hash is wrong", file)
        file = self._download(force=True)  # deleting the file would not do: it is a link, which the Hub would restore
        if _file_hash(file) != self.sha256:
            raise InputError(f"{file} is damaged even after a new download; check the disk and the network")
        return file

    def _download(self, force: bool = False) -> Path:
        hub = import_extra("huggingface_hub", "deep")
        download = partial(hub.hf_hub_download, self.source, revision=self.revision, force_download=force)
        try:
            with _silenced("huggingface_hub"):
                # Unlike a download, this does not retry for half a minute on a machine with no network.
                hub.get_hf_file_metadata(hub.hf_hub_url(self.source, _WEIGHTS_FILE, revision=self.revision))
                log.warning("downloading %s (%d MB) from the Hugging Face Hub, once", self.source, self.megabytes)
                download(_CONFIG_FILE)  # so that the folder is whole
                return Path(download(_WEIGHTS_FILE))
        except Exception as error:  # the Hub's client, its HTTP library and the disk each fail in their own ways
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise InputError(
                f"cannot download {self.source} from the Hugging Face Hub ({cause}); check the network and try "
                f"again, or copy its {_CONFIG_FILE} and {_WEIGHTS_FILE} to a folder and give that with --weights"
            ) from error


_PUBLISHED = {
    weights.source: weights
    for weights in (
        Weights(
            DEFAULT_WEIGHTS,
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
            Architecture(width=384, heads=6, depth=12),
            revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
            megabytes=88,
        ),
        Weights(
            "facebook/dinov2-base",
            "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
            Architecture(width=768, heads=12, depth=12),
            revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
            megabytes=346,
        ),
    )
}


def checked_source(name: str, value: object) -> str:
    """Return a published network's name, or a folder's absolute path, which holds for Dask's workers too."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a folder, or one of {', '.join(_PUBLISHED)}, not {value!r}")
    source = os.fspath(value)
    return source if source in _PUBLISHED else os.path.abspath(os.path.expanduser(source))


def find_weights(source: str) -> Weights:
    """Identify the weights, without a download."""
    if source in _PUBLISHED:
        return _PUBLISHED[source]
    try:
        files = [os.stat(Path(source, name)) for name in (_CONFIG_FILE, _WEIGHTS_FILE)]
        return _in_folder(source, tuple((file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files))
    except OSError as error:
        raise InputError(
            f"cannot read the weights {error.filename}: {str(error.strerror).lower()}; --weights takes a folder with "
            f"{_CONFIG_FILE} and {_WEIGHTS_FILE}, or {' or '.join(_PUBLISHED)}"
        ) from error


@lru_cache(maxsize=8)
def _in_folder(folder: str, stamps: tuple[object, ...]) -> Weights:
    """Identify a folder's weights. `stamps` changes with the files, so that an edited file is hashed again."""
    architecture = _read_architecture(Path(folder, _CONFIG_FILE))
    return Weights(folder, _file_hash(Path(folder, _WEIGHTS_FILE)), architecture)


def _read_architecture(path: Path) -> Architecture:
    try:
        config = json.loads(path.read_bytes())
        width, heads, depth = (int(config[key]) for key in ("hidden_size", "num_attention_heads", "num_hidden_layers"))
        usable = config["model_type"] == "dinov2" and min(width, heads, depth) > 0 and width % heads == 0
        usable = usable and not config.get("use_swiglu_ffn")
    except (KeyError, TypeError, ValueError):
        usable = False
    if not usable:
        raise InputError(f"{path} does not describe a small, base or large DINOv2; give the folder of one")
    return Architecture(width, heads, depth)


def _file_hash(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _silenced(library: str) -> Iterator[None]:
    """Hide a library's log. The Hub's client logs each retry, and our error says the same in one line."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
