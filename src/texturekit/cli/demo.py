"""A first run that needs no data."""

import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Annotated

from texturekit._core.errors import InputError, check_whole
from texturekit.cli import options as o
from texturekit.cli.evaluate import evaluate
from texturekit.cli.parsing import Option
from texturekit.cli.predict import predict
from texturekit.cli.train import train


def demo(
    keep: Annotated[
        str | None, Option(metavar="FOLDER", help="Keep the images, the model and a scene to map in this new folder.")
    ] = None,
    jobs: o.Jobs = None,
    seed: o.Seed = 0,
) -> int:
    """Evaluate, train and predict on a small set of synthetic textures."""
    import numpy as np

    from texturekit.studies.synthetic import PATTERNS, write_scene, write_set

    rng = np.random.default_rng(check_whole("seed", seed, 0))
    measuring, running = o.Measuring(), o.Running(jobs, cache=False)
    with ExitStack() as stack:
        folder = Path(keep or stack.enter_context(tempfile.TemporaryDirectory()))
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; give --keep a new folder")
        write_set(folder / "textures", 20, rng)
        write_set(folder / "new", 1, rng)
        if keep:
            write_scene(folder, rng)
        stack.enter_context(chdir(folder))
        print(f"Made {20 * len(PATTERNS)} synthetic textures, varied in rotation, scale and light.")
        _show("evaluate textures")
        evaluate("textures", measuring, running, seed=seed)
        _show("train textures -o model.tkm")
        train("textures", "model.tkm", measuring, running, seed=seed)
        _show("predict model.tkm new")
        predict("model.tkm", ["new"], running)
    print("\nNow try your own images, with one subfolder for each class:\n  texturekit evaluate YOUR_FOLDER")
    return 0


def _show(command: str) -> None:
    print(f"\n$ texturekit {command}", flush=True)
