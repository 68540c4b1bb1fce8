"""The features of the two papers."""
