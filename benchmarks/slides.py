"""Whole slides: a few regions, and every tile, against OpenSlide with scikit-image and mahotas.

Run as a script, it is that peer: python slides.py SLIDE WORKERS.
"""

import json
import math
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np

import peers

TILE = 256


def write_slide(path, megapixels):
    """A slide of one level that is all tissue. It repeats seven JPEG tiles, so it is quick to make."""
    import imagecodecs
    import tifffile

    from harness import synthetic

    across = math.ceil(math.sqrt(megapixels * 1e6) / TILE)
    encoded = [imagecodecs.jpeg8_encode(image, level=70) for image in synthetic(7, (TILE, TILE), "colour")]
    tifffile.imwrite(
        path,
        islice(cycle(encoded), across**2),
        shape=(across * TILE, across * TILE, 3),
        dtype=np.uint8,
        tile=(TILE, TILE),
        compression="jpeg",
        description="Aperio Image Library\n|AppMag = 20|MPP = 0.5",
        metadata=None,
    )
    return across * TILE


def extract(path, *options):
    from harness import TEXTUREKIT

    return [*TEXTUREKIT, "extract", path, "-o", "t.csv", "--no-cache", *options]


def warm_up(*options):
    from harness import command

    write_slide("small.svs", 20)
    command(*extract("small.svs", *options))()


def regions():
    from harness import duration, heading, row, time_and_memory

    heading("Twelve regions of about 500×500 on a slide of two gigapixels", "Run", "Time", "Peak memory")
    corners = np.linspace(1000, write_slide("slide.svs", 2000) - 1000, 12)[:, None, None]
    rings = corners + np.array([[0, 0], [500, 40], [460, 500], [30, 450], [0, 0]])
    shapes = [{"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}} for ring in rings.tolist()]
    Path("regions.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": shapes}))
    for run in ("First", "Second"):
        seconds, megabytes = time_and_memory(*extract("slide.svs", "--regions", "regions.geojson"))
        row(run, duration(seconds), f"{megabytes:,.0f} MB")


def tiles(megapixels=100):
    from harness import VERSUS, best, command, heading, versus

    jobs = len(os.sched_getaffinity(0))
    heading(f"Every tile of {TILE} on a slide of {megapixels} megapixels, with {jobs} cores each", *VERSUS)
    warm_up("--tile", TILE)
    write_slide("slide.svs", megapixels)
    ours = best(command(*extract("slide.svs", "--tile", TILE)))
    peer = best(command(sys.executable, __file__, "slide.svs", jobs))
    versus("The default features", "OpenSlide, scikit-image LBP + mahotas", ours, peer)


def memory():
    from harness import duration, heading, row, time_and_memory

    heading("Every tile of a slide of two gigapixels", "Features", "Time", "Processor time", "Peak memory")
    options = ("--tile", TILE)
    warm_up(*options)
    write_slide("slide.svs", 2000)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, megabytes = time_and_memory(*extract("slide.svs", *options))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    row("The default", duration(seconds), duration(sum(after[:2]) - sum(before[:2])), f"{megabytes:,.0f} MB")


def peer_rows(path, corners):
    from openslide import OpenSlide

    _, measure = peers.FEATURES["multiscale"]
    with OpenSlide(path) as slide:
        return [measure(np.asarray(slide.read_region(corner, 0, (TILE, TILE)).convert("RGB"))) for corner in corners]


def peer(path, workers):
    """Use processes, so that Python's lock cannot hold the peer back."""
    from openslide import OpenSlide

    width, height = OpenSlide(path).dimensions
    rows = [list(product(range(0, width - TILE + 1, TILE), [y])) for y in range(0, height - TILE + 1, TILE)]
    with ProcessPoolExecutor(workers) as pool:
        np.savetxt("peer.csv", np.concatenate(list(pool.map(peer_rows, [path] * len(rows), rows))), delimiter=",")


if __name__ == "__main__":
    peer(sys.argv[1], int(sys.argv[2]))
