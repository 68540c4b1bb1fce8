"""Finding the images that a user means: files, folders and manifests, with their labels, groups and masks."""

from texturekit.io.sources.groups import match_groups, table_groups, table_splits
from texturekit.io.sources.inputs import Sources, checked_input
from texturekit.io.sources.manifests import any_found, locate
from texturekit.io.sources.source import Source

__all__ = ["Source", "Sources", "any_found", "checked_input", "locate", "match_groups", "table_groups", "table_splits"]
