"""Image files, with one reader for each library."""
