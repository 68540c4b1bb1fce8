"""A network's graphs, written once from its weights and then kept in the user's cache folder."""

import hashlib
import zipfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from texturekit._core.errors import InputError, import_extra
from texturekit.features.deep.weights import Weights, file_hash
from texturekit.io.atomic import replacing

EMBEDDINGS = ("cls_token", "position_embeddings")


def prepared_network(weights: Weights, quantised: bool) -> dict[str, bytes]:
    """Each stage's graph, and the float32 bytes of each of `EMBEDDINGS`, by name."""
    file = weights.file()
    path = _cache_path(weights, quantised)
    with suppress(OSError, EOFError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}  # this checks each one's CRC
    parts = _prepare(weights, file, quantised)
    with suppress(OSError, InputError):  # where nothing can be written, each run prepares its own
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, content)
    return parts


def _cache_path(weights: Weights, quantised: bool) -> Path:
    """A graph holds only for its weights and for the code that wrote it."""
    writer = Path(__file__).with_name("graph.py").read_bytes()
    key = hashlib.sha256(writer + repr((weights.sha256, weights.shape, quantised)).encode()).hexdigest()
    return platformdirs.user_cache_path("texturekit") / "networks" / f"{key[:32]}.zip"


def _prepare(weights: Weights, file: Path, quantised: bool) -> dict[str, bytes]:
    import_extra("onnx", "deep")
    safetensors = import_extra("safetensors.numpy", "deep")
    from texturekit.features.deep.graph import write_stages

    if file_hash(file) != weights.sha256:
        raise InputError(f"{file} is damaged, as its hash is wrong; delete it, and it will be downloaded again")
    try:
        tensors = {name: values.astype("float32", copy=False) for name, values in safetensors.load_file(file).items()}
        embeddings = {name: tensors[f"embeddings.{name}"].reshape(-1, weights.shape.width) for name in EMBEDDINGS}
        stages = write_stages(tensors, weights.shape, quantised)
    except MemoryError:
        raise
    except Exception as error:  # the file's parser has its own error, and a tensor may be missing or misshapen
        raise InputError(f"{file} is damaged, or does not hold the DINOv2 of its config.json; copy it again") from error
    return stages | {name: values.tobytes() for name, values in embeddings.items()}
