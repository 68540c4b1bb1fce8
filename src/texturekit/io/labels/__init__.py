"""Masks, regions and painted labels: label images, polygons and DICOM structure sets, laid on an image."""
