"""The entry point. Commands import what they need when they run, so that --help is instant."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from texturekit import __version__
from texturekit._errors import InputError
from texturekit.cli import classify, demo, measure, reproduce, scenes
from texturekit.cli.console import Notices, notice
from texturekit.cli.options import with_option_groups

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for name, command in {
    "demo": demo.demo,
    "extract": measure.extract,
    "evaluate": classify.evaluate,
    "select": classify.select,
    "train": classify.train,
    "predict": classify.predict,
    "inspect": measure.inspect,
    "map": scenes.texture_map,
    "segment": scenes.segment,
    "reproduce": reproduce.reproduce,
}.items():
    app.command(name)(with_option_groups(command))


@app.callback(invoke_without_command=True)
def _about(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Measure and classify image textures. Start with: texturekit demo"""
    if version or context.invoked_subcommand is None:
        print(f"texturekit {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str]) -> int:
    """Exit status 1 says that some images failed, and 2 that nothing could be done."""
    log, handler = logging.getLogger("texturekit"), Notices()
    log.addHandler(handler)
    try:
        return app(list(arguments), prog_name="texturekit", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = f"{error.format_message().rstrip('.')}; see texturekit --help"
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    except MemoryError:
        message = "there is not enough memory; try fewer --jobs, or less data"
    finally:
        log.removeHandler(handler)
    notice(f"error: {message}")
    return 2


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our own threads do the sharing, and this starts sooner
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")  # a bad file gets our one line instead
    logging.getLogger().addHandler(logging.NullHandler())
    gc.set_threshold(200_000)  # importing Numba makes many objects and no garbage
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, so no draft is left behind
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()  # spares the exit a last sweep
    sys.exit(status)
