"""Painting by hand, apart from its window: the label files, the session, and the previews."""
