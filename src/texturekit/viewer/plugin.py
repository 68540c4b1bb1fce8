"""The two ways to the panel: a window of its own, and napari's Plugins menu."""

import math
from typing import Any

import napari
import numpy as np
from napari.layers import Image, Labels
from qtpy.QtWidgets import QApplication, QPushButton, QVBoxLayout, QWidget

from texturekit._core.errors import InputError
from texturekit.segment.painter.session import Session, session_on_array
from texturekit.viewer.panel import Panel, plain_label

_MOST_LOADED = 2**28  # values of a layer that is not in memory yet


def open_window(session: Session, output: str | None = None) -> Panel:
    """Show a session in a new napari window."""
    viewer = napari.Viewer(title="texturekit paint")
    panel = Panel(viewer, session, output)
    viewer.window.add_dock_widget(panel, name="Paint classes")
    QApplication.processEvents()  # the canvas has its size only once the dock is laid out
    viewer.reset_view()
    return panel


def paint(session: Session, output: str | None) -> None:
    """Show a session until its window is closed."""
    panel = open_window(session, output)
    try:
        napari.run()
    finally:
        panel.previewer.close()  # the widgets are gone by now


class LayerPainter(QWidget):
    """Paints on layers that are already open."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.panel: Panel | None = None
        self.hint = plain_label(
            "Select an image layer, or several that are the bands of one image. "
            "To start from a labels layer, select that too."
        )
        self.start = QPushButton("Paint on the selected layers")
        self.start.clicked.connect(self._start)
        self._layout = QVBoxLayout(self)
        self._layout.addWidget(self.hint)
        self._layout.addWidget(self.start)

    def _start(self) -> None:
        selected = [layer for layer in self.viewer.layers if layer in self.viewer.layers.selection]
        images = [layer for layer in selected if isinstance(layer, Image)]
        labels = [layer for layer in selected if isinstance(layer, Labels)]
        try:
            session = _session_on(images, labels)
        except InputError as error:
            self.hint.setText(f"Cannot start: {error}.")
            return
        if self.panel:
            self.panel.finish()
            self.panel.deleteLater()
        self.hint.clear()
        self.panel = Panel(self.viewer, session, image=images[0])
        self._layout.addWidget(self.panel, stretch=1)


def _session_on(images: list[Any], labels: list[Any]) -> Session:
    if not images or len(labels) > 1:
        raise InputError("select an image layer, and at most one labels layer")
    first = images[0]
    if first.ndim > 3:
        raise InputError(f"{first.name} has {first.ndim} axes; split it into images or volumes")
    for layer in (*images[1:], *labels):
        if not _is_placed_like(layer, first):
            raise InputError(
                f"{layer.name} does not lie on {first.name}; give both the same axes, scale, translation and rotation"
            )
    pixels = [_loaded(layer) for layer in images]
    reading: dict[str, Any] = {"volume": True} if first.ndim == 3 else {}
    if first.ndim == 3 and np.ptp(first.scale):  # the voxel's proportions set how far the features reach
        reading["voxel_size"] = np.abs(first.scale)[::-1].tolist()
    image = pixels[0]
    if len(images) > 1:
        if any(layer.rgb or own.shape != image.shape for layer, own in zip(images, pixels, strict=True)):
            raise InputError("several layers must be grey, and of one size")
        image = np.stack(pixels, axis=-1)
        reading["channel_axis"] = -1
    return session_on_array(image, first.name, _loaded(labels[0]) if labels else None, **reading)


def _is_placed_like(layer: Any, other: Any) -> bool:
    """Return whether two layers put the same pixel at the same place, to a tenth of a pixel."""
    if layer.ndim != other.ndim:
        return False
    corners = np.vstack([np.zeros(other.ndim), np.diag(other.data.shape[: other.ndim])])
    found = [other.world_to_data(layer.data_to_world(corner)) for corner in corners]
    return np.allclose(found, corners, rtol=0, atol=0.1)


def _loaded(layer: Any) -> np.ndarray:
    values = layer.data[0] if layer.multiscale else layer.data
    if not isinstance(values, np.ndarray) and math.prod(values.shape) > _MOST_LOADED:
        raise InputError(f"{layer.name} is too large to load; run texturekit paint on its file")
    return np.asarray(values)
