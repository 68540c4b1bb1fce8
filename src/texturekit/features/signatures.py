"""Bringing the options of measuring to the signature and the help of a function or an estimator."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Any

from texturekit._core.docstrings import Documented, shared_parameters
from texturekit.features.options import Option
from texturekit.features.request import OPTIONS


def takes_options(without: Collection[str] = (), entries: str = "") -> Callable[[Documented], Documented]:
    """Put every option in the place of `**options`, in the signature and under the docstring's Parameters.

    A class also gets each as an attribute, unchecked, which is what scikit-learn's `clone` and searches need.
    The other parameters are described as by `shared_parameters(entries)`.
    """
    options = {name: option for name, option in OPTIONS.items() if name not in without}
    entries += "".join(_documented(name, option) for name, option in options.items())

    def decorate(taker: Any) -> Any:
        if isinstance(taker, type):
            setattr(taker, "__init__", _storing(vars(taker)["__init__"], options))  # noqa: B010
        else:
            taker.__signature__ = _signature(taker, options)
        return shared_parameters(entries)(taker)

    return decorate


def options_of(estimator: object) -> dict[str, Any]:
    """Return the options that `takes_options` stored on an estimator."""
    return {name: getattr(estimator, name) for name in OPTIONS if hasattr(estimator, name)}


def _signature(function: Callable[..., Any], options: Mapping[str, Option]) -> inspect.Signature:
    signature = inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=options[name].default) for name in options]
    return signature.replace(parameters=own + added)


def _storing(initialise: Callable[..., None], options: Mapping[str, Option]) -> Callable[..., None]:
    signature = _signature(initialise, options)

    @wraps(initialise)
    def initialise_all(self: object, *arguments: Any, **keywords: Any) -> None:
        signature.bind(self, *arguments, **keywords)  # refuses an unknown keyword
        for name, option in options.items():
            setattr(self, name, keywords.pop(name, option.default))
        initialise(self, *arguments, **keywords)

    initialise_all.__signature__ = signature  # type: ignore[attr-defined]
    return initialise_all


def _documented(name: str, option: Option) -> str:
    kind = getattr(option.kind, "__name__", "str")
    kind = "int or str" if name in ("band", "mask_value") else kind
    kind = f"{kind}, or a sequence of them" if option.many or name == "mask_value" else kind
    default = "optional" if option.default is None else f"default {option.default!r}"
    return f"{name} : {kind}, {default}\n{textwrap.indent(textwrap.fill(option.help, 100), '    ')}\n"
