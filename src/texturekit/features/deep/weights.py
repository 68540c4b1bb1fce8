"""Finding, identifying and downloading the weights of a network."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from texturekit._core.errors import InputError, import_extra

log = logging.getLogger("texturekit")

DEFAULT_WEIGHTS = "facebook/dinov2-small"
_WEIGHTS_FILE = "model.safetensors"
_CONFIG_FILE = "config.json"
_TAG_DIGITS = 12  # of the hash, in the names of columns
_SMALL_WIDTH = 384
_NAMED_WHEN_COARSE = ("facebook/dinov2-base",)  # the columns of other such models hold the hash
_AS_TRAINED = "#coarse"  # ends the source of a model or a table that has one 8-bit scale for all tokens


class Architecture(NamedTuple):
    """The size of a vision transformer."""

    width: int  # of a token
    heads: int
    depth: int  # the number of layers
    registers: int = 0  # extra tokens that belong to no patch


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
    coarse: bool = False

    @property
    def scales_each_token(self) -> bool:
        """Whether each token gets its own 8-bit scale. All networks but the plain small one need that."""
        return not self.coarse and (self.architecture.width > _SMALL_WIDTH or self.architecture.registers > 0)

    @property
    def fingerprint(self) -> str:
        """What a saved model records: the hash, and the rounding, which the features depend on too."""
        return f"{self.sha256} rounded by token" if self.scales_each_token else self.sha256

    @property
    def tag(self) -> str:
        """The name of the weights in a column's name. It does not depend on where they are kept."""
        for published in _PUBLISHED.values():
            if published.sha256 == self.sha256 and not (self.coarse and published.source not in _NAMED_WHEN_COARSE):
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
        Weights(
            "facebook/dinov2-large",
            "399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23",
            Architecture(width=1024, heads=16, depth=24),
            revision="47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
            megabytes=1218,
        ),
        Weights(
            "facebook/dinov2-with-registers-small",
            "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7",
            Architecture(width=384, heads=6, depth=12, registers=4),
            revision="0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
            megabytes=88,
        ),
        Weights(
            "facebook/dinov2-with-registers-base",
            "7a6f7b3b9fa4b8732e707476a03cd6cdce210048582f21aafb7991c17d98e362",
            Architecture(width=768, heads=12, depth=12, registers=4),
            revision="a1d738ccfa7ae170945f210395d99dde8adb1805",
            megabytes=346,
        ),
        Weights(
            "facebook/dinov2-with-registers-large",
            "edccedab2c4e164e80833096de89a32a6e8d7365870499a066a61dbc8894b42b",
            Architecture(width=1024, heads=16, depth=24, registers=4),
            revision="e4c89a4e05589de9b3e188688a303d0f3c04d0f3",
            megabytes=1218,
        ),
    )
}


def checked_source(name: str, value: object) -> str:
    """Return a published network's name, or a folder's absolute path, which holds for Dask's workers too."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a folder, or one of {', '.join(_PUBLISHED)}, not {value!r}")
    source = os.fspath(value)
    return source if source.removesuffix(_AS_TRAINED) in _PUBLISHED else os.path.abspath(os.path.expanduser(source))


def source_as_trained(source: str, fingerprint: str) -> str:
    """Return the source that gives a saved model the rounding that it was trained with."""
    source = checked_source("weights", source)
    weights = find_weights(source)
    return source + _AS_TRAINED if weights.scales_each_token and fingerprint == weights.sha256 else source


def source_of_tag(tag: str, by_token: bool) -> str:
    """Return the source that gives columns with this `Weights.tag`, and with or without rounding by token."""
    return tag + _AS_TRAINED if tag in _NAMED_WHEN_COARSE and not by_token else tag


def find_weights(source: str) -> Weights:
    """Identify the weights, without a download."""
    if source.endswith(_AS_TRAINED):
        return replace(find_weights(source.removesuffix(_AS_TRAINED)), coarse=True)
    if source in _PUBLISHED:
        return _PUBLISHED[source]
    try:
        files = [os.stat(Path(source, name)) for name in (_CONFIG_FILE, _WEIGHTS_FILE)]
        return _in_folder(source, tuple((file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files))
    except OSError as error:
        raise InputError(
            f"cannot read the weights {error.filename}: {str(error.strerror).lower()}; --weights takes a folder with "
            f"{_CONFIG_FILE} and {_WEIGHTS_FILE}, or one of {', '.join(_PUBLISHED)}"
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
        has_registers = config["model_type"] == "dinov2_with_registers"
        registers = int(config["num_register_tokens"]) if has_registers else 0
        usable = config["model_type"] == "dinov2" or registers > 0
        usable = usable and min(width, heads, depth) > 0 and width % heads == 0
        usable = usable and not config.get("use_swiglu_ffn")
    except (KeyError, TypeError, ValueError):
        usable = False
    if not usable:
        raise InputError(f"{path} does not describe a small, base or large DINOv2; give the folder of one")
    return Architecture(width, heads, depth, registers)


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
