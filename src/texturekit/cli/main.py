"""The entry point. Commands import what they need when they run, so that --help is instant."""

import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

import click

from texturekit import __version__
from texturekit._core.errors import InputError, describe_bug
from texturekit.cli.analysing import evaluate, explore, reproduce, select
from texturekit.cli.console import Notices, notice
from texturekit.cli.demo import demo
from texturekit.cli.help import Group
from texturekit.cli.measuring import extract, inspect, manifest, texture_map
from texturekit.cli.modelling import predict, train
from texturekit.cli.painting import paint
from texturekit.cli.segmenting import segment

_COMMANDS = {
    "Start here": (demo,),
    "Learn classes, a number or defects": (evaluate, train, predict, select),
    "Segment": (paint, segment),
    "Measure": (extract, texture_map, inspect),
    "Study your data": (explore, manifest, reproduce),
}


@click.group(
    cls=Group,
    sections=_COMMANDS,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, message="texturekit %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Measure and classify image textures. Start with: texturekit demo"""
    if context.invoked_subcommand is None:
        print(context.get_help())


def run(arguments: Sequence[str]) -> int:
    """Exit status 1 says that some images failed, and 2 that nothing could be done."""
    log = logging.getLogger("texturekit")
    handler = Notices()
    log.addHandler(handler)
    level = log.level
    log.setLevel(logging.INFO)  # what was inferred about the data
    try:
        return app(list(arguments), prog_name="texturekit", standalone_mode=False) or 0
    except click.ClickException as error:
        message = f"{error.format_message().rstrip('.')}; see texturekit --help"
    except click.Abort:
        notice("interrupted")
        return 130
    except InputError as error:
        message = str(error)
    except OSError as error:
        reason = error.strerror or str(error)
        message = f"{error.filename}: {reason}" if error.filename else reason
    except MemoryError:
        message = "there is not enough memory; try fewer --jobs, or less data"
    except Exception as error:
        if os.environ.get("TEXTUREKIT_TRACEBACK"):
            raise
        message = f"{describe_bug(error)}; TEXTUREKIT_TRACEBACK=1 shows more"
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    notice(f"error: {message}")
    return 2


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our own threads do the sharing, and this starts sooner
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")  # a bad file gets our one line instead
    logging.getLogger().addHandler(logging.NullHandler())
    gc.set_threshold(200_000)  # importing Numba makes many objects and no garbage
    bytes(30 * 2**20)  # once glibc has freed a block this large it reuses smaller ones, and spares their page faults
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # unwinds, so no draft is left behind
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no error
    status = run(sys.argv[1:])
    gc.freeze()  # spares the exit a last sweep
    sys.exit(status)
