"""Dense descriptions of a surface, a cell at a time, from which defects are found."""
