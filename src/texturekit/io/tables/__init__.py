"""Manifests and feature tables, as spreadsheets save them."""
