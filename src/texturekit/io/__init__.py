"""Files: images, rasters, tables and labelled data sets."""
