"""Click arguments and options that several commands share."""

import glob
import os
from collections.abc import Callable, Collection
from typing import Any

import click

from texturekit.features.options import Option, spell
from texturekit.features.registry import DEFAULT_SET, SETS, VOLUME_SET
from texturekit.features.request import OPTIONS

Decorator = Callable[[Any], Any]


def _comma_list(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    return [name.strip() for name in (text or "").split(",") if name.strip()] or None


def _components(context: click.Context, parameter: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _expanded(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Windows shells leave *.png to the program. Click's own expansion would also touch a --group-by pattern."""
    matches = ([] if os.path.lexists(path) else sorted(glob.glob(path, recursive=True)) for path in paths)
    return tuple(match for path, found in zip(paths, matches, strict=True) for match in found or [path])


data = click.argument("data", metavar="DATA")
inputs = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...", callback=_expanded)
image = click.argument("image", metavar="IMAGE")
model = click.argument("model", metavar="MODEL")
mask = click.option("--mask", metavar="PATH", help="Count only pixels inside this mask or these polygons.")
seed = click.option("--seed", default=0, show_default=True, help="Seeds everything random.")
report = click.option("--report", metavar="PAGE.html", help="Also write a self-contained page.")
classifier = click.option(
    "--classifier", default="kernel", show_default=True, metavar="NAME", help="kernel, bayes, nearest or mlp."
)
pca = click.option("--pca", metavar="N|auto", callback=_components, help="Keep this many principal components.")
columns = click.option(
    "--columns", metavar="NAMES", callback=_comma_list, help="Use only these features, with commas between."
)
group_by = click.option(
    "--group-by",
    metavar="COLUMN|REGEX|none",
    help="Keep rows with one value, or one match in their paths, on one side.  [default: whatever was labelled]",
)
regions = click.option(
    "--regions",
    metavar="LABELS",
    help="A label image or polygons, or a folder of them named like the images: one row for each region.",
)
covariates = click.option(
    "--covariates", metavar="NAMES", callback=_comma_list, help="Join these columns of the manifest to the features."
)
class_column = click.option("--class-column", metavar="NAME", help="The table's column of classes.  [default: label]")
zoom = click.option("--zoom/--no-zoom", default=True, help="Also learn from zoomed copies.  [default: on]")
labels = click.option(
    "--labels",
    metavar="PAINTED",
    help="Classify pixels. A label image or polygons, a folder of them named like the images, or a manifest's column.",
)
window = click.option(
    "--window", type=int, metavar="PIXELS", help="With --labels, the widest context of a pixel.  [default: chosen]"
)
target = click.option("--target", metavar="COLUMN", help="Predict this column's numbers, in place of classes.")


def json(command: Any) -> Any:
    """Add --json, which joins the options in `running`."""
    return _gathered("running", "--json", is_flag=True, help="Print one JSON object.")(command)


def output(metavar: str, help: str, required: bool = True) -> Decorator:
    return click.option("--output", "-o", metavar=metavar, required=required, help=help)


def running(cache: bool = True, scheduler: bool = False) -> Decorator:
    """The command gets one parameter, `running`: a dict of `jobs`, `cache`, `cache_size` and `scheduler`."""
    options = [_gathered("running", "--jobs", type=int, metavar="N", help="Threads.  [default: every core]")]
    if cache:
        keep = "Keep features on disk for the next command.  [default: on]"
        limit = {"default": 2048, "show_default": True, "envvar": "TEXTUREKIT_CACHE_SIZE"}
        options.append(_gathered("running", "--cache/--no-cache", default=True, help=keep))
        options.append(_gathered("running", "--cache-size", metavar="MB", help="The cache's limit.", **limit))
    if scheduler:
        options.append(_gathered("running", "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."))
    return _all(options)


def measuring(only: Collection[str] | None = None, without: Collection[str] = ()) -> Decorator:
    """The command gets only those of these keywords that the user gave, so that the Python API's defaults hold.

    They are `features`, `masks`, and the options that the feature families declare.
    """
    sets = f"{', '.join(SETS)}; join with commas.  [default: {DEFAULT_SET}, or {VOLUME_SET} for volumes]"
    mask = "Count only pixels inside this mask or these polygons, or their namesake in this folder."
    options = {
        "features": _gathered(None, "--features", metavar="SETS", help=sets),
        "masks": _gathered(None, "--mask", "masks", metavar="PATH", help=mask),
        **{name: _declared(name, option) for name, option in OPTIONS.items()},
    }
    return _all([option for name, option in options.items() if name in (only or options) and name not in without])


def _declared(name: str, option: Option) -> Decorator:
    flag = f"--{name.replace('_', '-')}"
    if name == "filters":  # a filter holds commas, so its flag is repeated
        return _gathered(
            None, "--filter", name, multiple=True, metavar=option.metavar, help=f"{option.help} Repeatable."
        )
    if option.kind is bool:
        return _gathered(None, flag, is_flag=True, default=None, help=option.help)

    def parse(text: str) -> Any:
        try:
            return option.parse(text, ",")
        except ValueError as error:
            number = "whole number" if option.kind is int else "number"
            wanted = f"{number}s with commas between" if option.many else f"a {number}"
            raise click.ClickException(f"{flag} takes {wanted}, not {text!r}") from error

    default = "" if option.default is None else f"  [default: {spell(option.default, ',')}]"
    repeats = name == "mask_value"
    return _gathered(None, flag, type=parse, multiple=repeats, metavar=option.metavar, help=option.help + default)


def _gathered(bundle: str | None, *flags: str, **settings: Any) -> Decorator:
    """An option whose value, if it has one, goes into the dict that the command gets as `bundle`, or else by name."""

    def gather(context: click.Context, parameter: click.Parameter, value: Any) -> None:
        values = context.params.setdefault(bundle, {}) if bundle else context.params
        if parameter.multiple and len(value) < 2:  # only repeats make a list
            value = value[0] if value else None
        if value is not None:
            values[str(parameter.name)] = value

    return click.option(*flags, expose_value=False, callback=gather, **settings)


def _all(options: list[Decorator]) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
