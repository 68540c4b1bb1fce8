"""Feature families, one to a file, and the named sets."""
