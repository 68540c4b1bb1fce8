"""The painter's panel: the images, the classes with their shares, and a line of status."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QApplication,
    QCheckBox,
    QComboBox,
    QFileDialog,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QPushButton,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, box_shape, overlap
from texturekit.segment.painter.previews import Preview, Previewer, failure_line, preview_box
from texturekit.segment.painter.session import Session
from texturekit.segment.sparse_labels import SparseLabels
from texturekit.viewer.layers import COLOURS, PaintLayers, add_image, add_placeholder

_POLL_MS = 30  # napari has no event for an undo, so the panel looks for changes
_SWATCH_SIDE = 14
_NUMBER = Qt.ItemDataRole.UserRole


def plain_label(text: str = "") -> QLabel:
    """Return a label that never takes a name for markup."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setMinimumWidth(1)  # a long path must not widen the panel
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setText(text)
    return label


class Panel(QWidget):
    """Paints a session's images in a viewer. `image` is a layer that already shows the session's only image."""

    def __init__(self, viewer: Any, session: Session, output: str | None = None, image: Any = None) -> None:
        super().__init__()
        self.viewer = viewer
        self.session = session
        self.output = output
        self.layers: PaintLayers | None = None
        self.preview: Preview | None = None
        self._given_image = image
        self._images: list[Any] = []
        self._labels = SparseLabels((0, 0))
        self.previewer = Previewer(session)
        self._seen_version = 0
        self._box: Box | None = None
        self._is_stale = True
        self._saving: tuple[Future[None], str] | None = None
        self._build()
        self._list_classes()
        self.show_image(0)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll)
        self._timer.start(_POLL_MS)

    def _build(self) -> None:
        session = self.session
        self.chooser = QComboBox()
        self.chooser.addItems([source.name for source in session.sources])
        self.chooser.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.chooser.currentIndexChanged.connect(self.show_image)
        self.previous = QPushButton("Previous")
        self.previous.clicked.connect(lambda: self.chooser.setCurrentIndex(self.chooser.currentIndex() - 1))
        self.following = QPushButton("Next")
        self.following.clicked.connect(lambda: self.chooser.setCurrentIndex(self.chooser.currentIndex() + 1))

        self.classes = QTreeWidget()
        self.classes.setHeaderLabels(["Class", "Share"])
        self.classes.setRootIsDecorated(False)
        self.classes.setEditTriggers(QTreeWidget.EditTrigger.EditKeyPressed)
        self.classes.header().setStretchLastSection(False)
        self.classes.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.classes.itemClicked.connect(lambda item: self._take_brush(item.data(0, _NUMBER)))
        self.classes.itemActivated.connect(lambda item: self._take_brush(item.data(0, _NUMBER)))
        self.classes.itemDoubleClicked.connect(lambda item: self.classes.editItem(item, 0))
        self.classes.itemChanged.connect(self._rename)
        self.add = QPushButton("Add a class")
        self.add.clicked.connect(self._add_class)
        self.doubt = QCheckBox("Show where it is least certain")
        self.doubt.toggled.connect(self._show_doubt)
        self.deep = QCheckBox("Use deep features (slower)")
        self.deep.setChecked(session.options.weights is not None)
        self.deep.toggled.connect(self._use_deep)
        self.save = QPushButton("Save the model")
        self.save.clicked.connect(self._save_model)
        self.status = plain_label()
        self.message = plain_label()  # what came of the user's last action
        kept = (
            f"Strokes are saved in {session.folder.path}" if session.files else "Save the strokes from the File menu."
        )

        steps = QHBoxLayout()
        steps.addWidget(self.previous)
        steps.addWidget(self.following)
        layout = QVBoxLayout(self)
        layout.addWidget(self.chooser)
        layout.addLayout(steps)
        layout.addWidget(plain_label("Click a class to paint it. Double-click to name it."))
        for widget in (self.classes, self.add, self.doubt, self.deep, self.save, self.status, self.message):
            layout.addWidget(widget)
        layout.addWidget(plain_label(kept))
        if session.notice:
            layout.addWidget(plain_label(f"Labels {session.notice}"))
        self.setMinimumWidth(260)

    def finish(self) -> None:
        """Stop following the viewer, and wait until any model is saved."""
        self._timer.stop()
        if self.layers:
            self.layers.strokes.events.disconnect(self)
        self.previewer.close()

    def show_image(self, index: int) -> None:
        """Replace the layers with those of another image. The brush stays as it is."""
        self.previewer.cancel()
        brush = {"selected_label": next(iter(self.session.names)), "mode": "paint"}
        if self.layers:
            brush = {name: getattr(self.layers.strokes, name) for name in ("selected_label", "brush_size", "mode")}
            self._save_strokes()
        earlier = [*(self.layers.all if self.layers else ()), *self._images]
        self.layers = None
        placeholders = [] if self._given_image else [add_placeholder(self.viewer)]
        self._images = placeholders
        self._remove(earlier)
        self._show_preview(None)
        self.previous.setEnabled(index > 0)
        self.following.setEnabled(index < self.chooser.count() - 1)
        try:
            raster = self.session.open(index)
            self._images = [] if self._given_image else add_image(self.viewer, raster)
        except (InputError, OSError) as error:
            self.status.setText(failure_line(error))
            return
        self._remove(placeholders)
        self._labels = self.session.labels(index, raster.shape)
        self._seen_version = self._labels.version
        self.layers = PaintLayers(self.viewer, self._given_image or self._images[0], self._labels)
        self._show_doubt(self.doubt.isChecked())
        self.layers.strokes.events.paint.connect(self._save_strokes)
        self.layers.strokes.events.selected_label.connect(self._follow_brush)
        for name, value in brush.items():
            setattr(self.layers.strokes, name, value)
        self._follow_brush()
        if self._images:
            self.viewer.reset_view()
            if len(raster.shape) == 3:
                self.viewer.dims.set_current_step(0, (raster.shape[0] - 1) // 2)
        self._is_stale = True

    def _remove(self, layers: list[Any]) -> None:
        for layer in layers:
            if layer in self.viewer.layers:
                # napari frees the layer's buffers in whichever OpenGL context is current, and can crash later if
                # that is not the canvas's. It has no public way to the canvas.
                self.viewer.window._qt_viewer.canvas.native.makeCurrent()
                self.viewer.layers.remove(layer)

    def _poll(self) -> None:
        if self._saving and self._saving[0].done():
            error = self._saving[0].exception()
            self.message.setText(f"Not saved: {failure_line(error)}" if error else f"Wrote {self._saving[1]}")
            self._saving = None
            self.save.setEnabled(True)
        if self.layers is None or QApplication.mouseButtons() != Qt.MouseButton.NoButton:
            return
        self._save_strokes()
        visible = self.layers.visible_box()
        box = visible and preview_box(self._labels.shape, visible)
        is_covered = box and self._box and overlap(box, self._box) == box
        if self._is_stale or (box != self._box and not is_covered):
            self._request(box, is_flat_view=visible is not None)
        answer = self.previewer.take()
        if isinstance(answer, Preview):
            self._show_preview(answer)
        elif answer:
            self._show_preview(None)
            self.status.setText(f"No segmentation: {answer}.")

    def _request(self, box: Box | None, is_flat_view: bool) -> None:
        assert self.layers
        self._box = box
        self._is_stale = False
        self.layers.follow(box)
        if box is None or (self.preview and not overlap(box, self.preview.box)):
            self._show_preview(None)
        if box is None:
            self.previewer.cancel()
            advice = "Zoom in on the image to paint, and" if is_flat_view else "Go back to the slices in 2D"
            self.status.setText(f"{advice} to see the segmentation.")
        else:
            self.previewer.request(self.chooser.currentIndex(), box)
            is_first_deep = self.deep.isChecked() and self.preview is None
            self.status.setText("Updating…" + " Deep features take a while at first." * is_first_deep)

    def _show_preview(self, preview: Preview | None) -> None:
        self.preview = preview
        scope = "Share"
        if self.layers and preview:
            self.layers.show(preview)
            self.status.setText(preview.description if preview.is_final else "Updated. It is tuned when you pause.")
            if box_shape(preview.box) != self._labels.shape:
                scope = "Of slice" if box_shape(preview.box)[-2:] == self._labels.shape[-2:] else "Of view"
        elif self.layers:
            self.layers.clear()
        self.classes.headerItem().setText(1, scope)
        for number, item in self._items.items():
            item.setText(1, f"{preview.shares[number]:.1%}" if preview and number in preview.shares else "")

    def _save_strokes(self, event: Any = None) -> None:
        if self._labels.version != self._seen_version:
            self._seen_version = self._labels.version
            self._is_stale = True
            with self._reporting("The label file is NOT saved"):
                self.session.save_strokes()

    @contextmanager
    def _reporting(self, failure: str) -> Iterator[None]:
        self.message.clear()
        try:
            yield
        except (InputError, OSError) as error:
            self.message.setText(f"{failure}: {failure_line(error)}")

    def _list_classes(self) -> None:
        self.classes.clear()
        self._items: dict[Any, QTreeWidgetItem] = {}
        for number, name in self.session.names.items():
            swatch = QPixmap(_SWATCH_SIDE, _SWATCH_SIDE)
            swatch.fill(QColor.fromRgbF(*COLOURS[int(number)]))
            item = self._items[number] = QTreeWidgetItem([name, ""])
            item.setIcon(0, QIcon(swatch))
            item.setData(0, _NUMBER, number)
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            self.classes.addTopLevelItem(item)
        self._is_stale = True

    def _rename(self, item: QTreeWidgetItem, column: int) -> None:
        number = item.data(0, _NUMBER)
        if column == 0 and item.text(0) != self.session.names[number]:
            with self._reporting("Not renamed"):
                self.session.name_class(number, item.text(0))
            item.setText(0, self.session.names[number])
            self._is_stale = True

    def _add_class(self) -> None:
        with self._reporting("Not added"):
            number = self.session.add_class()
            self._list_classes()
            self._take_brush(number)

    def _take_brush(self, number: int) -> None:
        if self.layers:
            for layer in self.layers.all:
                if layer not in self.viewer.layers:  # the user deleted it
                    self.viewer.layers.append(layer)
            self.viewer.layers.selection.active = self.layers.strokes
            self.layers.strokes.selected_label = number
            self.layers.strokes.mode = "paint"

    def _follow_brush(self, event: Any = None) -> None:
        """Mark the brush's class. A number that was chosen in napari's own controls becomes a class."""
        assert self.layers
        number = int(self.layers.strokes.selected_label)
        if number and number not in self.session.names:
            with self._reporting("Not added"):
                self.session.add_class(number)
                self._list_classes()
        if number in self._items:
            self.classes.setCurrentItem(self._items[number])

    def _show_doubt(self, is_shown: bool) -> None:
        if self.layers:
            self.layers.doubt.visible = is_shown

    def _use_deep(self, is_used: bool) -> None:
        self.session.use_deep(is_used)
        self._show_preview(None)
        self._is_stale = True

    def _save_model(self) -> None:
        path = self.output or QFileDialog.getSaveFileName(self, "Save the model", "model.tkm", "Models (*.tkm)")[0]
        if path:
            with self._reporting("Not saved"):
                self._saving = self.previewer.save_model(path), path
                self.save.setEnabled(False)
                self.message.setText("Saving the model…")
