"""Print the speed tables: python benchmarks/run.py [PART...]. With no part named, all of them."""

import contextlib
import importlib
import os
import sys
import tempfile
import warnings

PARTS = {
    "headline": ("haralick", "features", "threads", "learning", "maps"),
    "doors": ("features", "classifiers", "searches", "scenes"),
    "tasks": ("bands", "numbers", "explore", "defects"),
    "copies": ("found", "leaks", "overlaps", "speed"),
    "defects": ("real", "deep", "unseen", "pasted", "speed"),
    "explore": ("quality", "counts", "labelling", "speed", "memory"),
    "false_alarms": ("splits",),
    "filtered_features": ("tables",),
    "filter_speed": ("lesion", "scan", "block"),
    "inspection": ("outlines", "latency", "deep"),
    "painted": ("accuracy", "deep", "speed", "memory"),
    "painter": ("latency",),
    "pyradiomics_file": ("speed",),
    "radiomics_speed": ("arrays", "files", "large", "threads"),
    "readers": ("files", "labels"),
    "regression": ("grains", "errors", "speed"),
    "scale": ("startup", "memory", "dask"),
    "shape": ("volumes", "flat"),
    "slides": ("regions", "tiles", "memory"),
    "unfamiliar": ("pairs", "few", "specimens", "new_class"),
}
# Peers get one thread, like us. Our own threads come from `jobs` alone.
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")


def main():
    names = [f"{module}.{part}" for module, parts in PARTS.items() for part in parts]
    chosen = [name for name in names if not sys.argv[1:] or {name, name.split(".")[0]} & set(sys.argv[1:])]
    if not chosen:
        sys.exit(f"choose from: {', '.join([*PARTS, *names])}")
    os.environ |= dict.fromkeys(THREAD_LIMITS, "1")
    if "TEXTUREKIT_DATA" in os.environ:
        os.environ["TEXTUREKIT_DATA"] = os.path.abspath(os.environ["TEXTUREKIT_DATA"])
    warnings.simplefilter("ignore")
    for module, part in (name.split(".") for name in chosen):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            os.environ["TEXTUREKIT_CACHE"] = scratch
            getattr(importlib.import_module(module), part)()


if __name__ == "__main__":
    main()
