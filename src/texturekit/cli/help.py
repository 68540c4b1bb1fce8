"""The layout of --help: commands and options under headings, with the common ones first."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

_COMMON = "Common options"
_OTHER = "Other options"

# The heading of each option, unless its command calls it common. They are printed in this order.
_HEADINGS = {
    "Data": "--class-column --target --defects --labels --columns --covariates --group-by",
    "Splits": "--folds --splits --train --leave-one-out --test --outer-folds",
    "Model": "--classifier --pca --zoom --false-alarms --positive",
    "Output": "--predictions --report --learning-curve --table --pairs --json",
    "Parts of an image": "--mask --mask-value --regions --tile --window --stride",
    "Channels and volumes": "--band --channel-axis --volume --voxel-size",
    "Before measuring": "--normalise --spacing --interpolation --filter --keep-range --drop-outliers",
    "Grey levels": "--levels --value-range --bin-width --ivh-bins",
    "Feature sets": "--weights --patches --distances --offsets --aggregate --names --q --q-scan --max-lag",
    "Running": "--jobs --cache --cache-size --scheduler --seed --help",
}


class Command(click.Command):
    """A command whose help lists its options under headings. `common` has the flags to show first."""

    def __init__(self, *args: Any, common: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.common = common

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write(option_sections(ctx), formatter)


class Group(click.Group):
    """A group whose help lists its commands under headings."""

    def __init__(self, *, sections: Mapping[str, Sequence[click.Command]], **settings: Any) -> None:
        super().__init__(commands=[each for section in sections.values() for each in section], **settings)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        summaries = {
            heading: [(str(command.name), str(command.short_help)) for command in commands]
            for heading, commands in self.sections.items()
        }
        _write(summaries, formatter)
        click.Command.format_options(self, ctx, formatter)


def option_sections(context: click.Context) -> dict[str, list[tuple[str, str]]]:
    """Return the flags and the help of each option of the context's command, by heading."""
    options = [each for each in context.command.get_params(context) if isinstance(each, click.Option)]
    unplaced = {max(option.opts, key=len): option.get_help_record(context) for option in options}
    headings = {_COMMON: getattr(context.command, "common", ""), **_HEADINGS, _OTHER: " ".join(unplaced)}
    sections = {}
    for heading, flags in headings.items():
        records = [record for flag in flags.split() if (record := unplaced.pop(flag, None))]
        if records:
            sections[heading] = records
    return sections


def _write(sections: Mapping[str, Sequence[tuple[str, str]]], formatter: click.HelpFormatter) -> None:
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl(rows)
