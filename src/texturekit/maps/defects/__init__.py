"""Training a defect detector on whole images, and running it over them a tile at a time."""
