"""Measuring many images: threads or workers, failures, cache and resume."""
