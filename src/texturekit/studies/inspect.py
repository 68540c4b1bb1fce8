"""A figure of what the papers' features see in one image."""

from dataclasses import replace
from typing import Any

from texturekit._core.errors import InputError
from texturekit.dataset.running.measuring import open_source
from texturekit.dataset.sources import as_sources
from texturekit.features.request import Request
from texturekit.io.images.failures import naming
from texturekit.studies.inspection import write_inspection


def inspect_image(path: str, output: str, masks: str | None = None, **options: Any) -> None:
    request = Request.of("spectral,correlative", **options)
    request = replace(request, volumes="it is a volume or stack, and inspect takes one image")
    with naming(path):
        cutter = open_source(as_sources([path], request, masks)[0], request)
        image = cutter.whole().trimmed()
        if image.channels.kind == "bands":
            raise InputError(f"it has {len(image.channels.numbers)} channels; choose one to draw with --band")
    write_inspection(output, image.grey, path, cutter.settings)
