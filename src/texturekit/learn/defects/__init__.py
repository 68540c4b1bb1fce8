"""Learning what good patches are like, and how unlike them an image may be."""
