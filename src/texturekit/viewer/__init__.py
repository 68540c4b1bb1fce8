"""The napari plugin. It holds widgets and layers; the work is done in `segment.painter`."""
