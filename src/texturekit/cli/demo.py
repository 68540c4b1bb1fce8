"""A first run that needs no data."""

import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path

import click

from texturekit._core.errors import InputError, check_whole
from texturekit.cli import parameters
from texturekit.cli.analysing import evaluate
from texturekit.cli.help import Command
from texturekit.cli.modelling import predict, train

_PER_CLASS = 20


@click.command(cls=Command, short_help="Try it on synthetic textures.", common="--keep")
@click.option("--keep", metavar="FOLDER", help="Keep the model, and images for every task, in this new folder.")
@parameters.running(cache=False)
@parameters.seed
def demo(keep: str | None, running: dict[str, int], seed: int) -> int:
    """Evaluate, train and predict on a small set of synthetic textures."""
    import numpy as np

    from texturekit.studies.synthetic import PATTERNS, write_cohort, write_grains, write_parts, write_scene, write_set

    rng = np.random.default_rng(check_whole("seed", seed, 0))
    unshown = ["--no-cache", *(f"--{name}={value}" for name, value in running.items())]
    with ExitStack() as stack:
        folder = Path(keep or stack.enter_context(tempfile.TemporaryDirectory()))
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; give --keep a new folder")
        write_set(folder / "textures", _PER_CLASS, rng)
        write_set(folder / "new", 1, rng)
        if keep:
            write_scene(folder, rng)
            write_parts(folder / "parts", rng)
            write_grains(folder / "grains", rng)
            write_cohort(folder / "cohort", rng)
            write_grains(folder / "new_grains", rng, count=3)
        stack.enter_context(chdir(folder))
        print(f"Made {_PER_CLASS * len(PATTERNS)} synthetic textures, varied in rotation, scale and light.")
        _run(evaluate, "textures", [*unshown, f"--seed={seed}"])
        _run(train, "textures -o model.tkm", [*unshown, f"--seed={seed}"])
        _run(predict, "model.tkm new", unshown)
    if keep:
        print(f"\nThe folder {keep} has the model, and synthetic images for each of the manual's tutorials.")
    print("\nNow try your own images, with one subfolder for each class:\n  texturekit evaluate YOUR_FOLDER")
    return 0


def _run(command: click.Command, arguments: str, unshown: list[str]) -> None:
    print(f"\n$ texturekit {command.name} {arguments}", flush=True)
    with command.make_context(command.name, [*arguments.split(), *unshown]) as context:
        command.invoke(context)
