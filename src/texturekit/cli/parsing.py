"""Click commands from annotated functions. Typer does this too, but takes longer to start than a prediction."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin

import click


class Option:
    """Goes in `Annotated`. The flag comes from the parameter's name unless `flags` are given."""

    def __init__(self, *flags: str, **settings: Any) -> None:
        self.flags, self.settings = flags, settings


class Argument(Option):
    """A positional parameter. Its help joins the command's."""


def command(function: Callable[..., int], name: str | None = None) -> click.Command:
    """A parameter that is a dataclass stands for the options that are its fields."""
    own = inspect.signature(function).parameters
    groups = {
        key: inspect.signature(own[key].annotation).parameters for key in own if is_dataclass(own[key].annotation)
    }
    flat = [own[key] for key in own if key not in groups] + [p for fields in groups.values() for p in fields.values()]

    def call(**values: Any) -> int:
        for key, fields in groups.items():
            values[key] = own[key].annotation(**{field: values.pop(field) for field in fields})
        return function(**values)

    marks = [get_args(parameter.annotation)[1] for parameter in flat]
    notes = [
        "{metavar}: {help}".format(**m.settings) for m in marks if isinstance(m, Argument) and "help" in m.settings
    ]
    text = "\n\n".join([function.__doc__ or "", *notes])
    summary, parameters = text.split(".")[0] + ".", list(map(_parameter, flat))
    return click.Command(name or function.__name__, callback=call, params=parameters, help=text, short_help=summary)


def _parameter(parameter: inspect.Parameter) -> click.Parameter:
    kind, mark = get_args(parameter.annotation)
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    many, flag = get_origin(kind) is list, parameter.name.replace("_", "-")
    if isinstance(mark, Argument):
        return click.Argument(
            [parameter.name], required=True, nargs=-1 if many else 1, metavar=mark.settings["metavar"]
        )
    settings: dict[str, Any] = (
        {"required": True} if parameter.default is parameter.empty else {"default": parameter.default}
    )
    if kind is bool:
        flags = mark.flags or [f"--{flag}/--no-{flag}"]
        return click.Option([*flags, parameter.name], is_flag=True, **settings, **mark.settings)
    settings |= {"type": str if many else kind, "multiple": many, "show_default": True}
    return click.Option([*(mark.flags or [f"--{flag}"]), parameter.name], **settings, **mark.settings)
