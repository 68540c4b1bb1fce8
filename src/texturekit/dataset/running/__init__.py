"""Measuring many images: pieces, threads or workers, failures, the cache and resuming."""
