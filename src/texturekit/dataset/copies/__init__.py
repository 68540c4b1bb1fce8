"""Finding the images, or the rows of a table, that are copies of one another."""
