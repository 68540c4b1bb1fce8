"""The readers that are being replaced."""
