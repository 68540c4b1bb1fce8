"""Feature maps: features for every pixel, where a family gives one row for an image."""
