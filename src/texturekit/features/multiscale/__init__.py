"""The default features: local shape, binary patterns, orientation and colour, over a scale space."""
