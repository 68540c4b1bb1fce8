"""A usual parameter file for CT against pyradiomics itself, on one core, from the files to the row of features.

Set PYRADIOMICS_PYTHON to the interpreter that has pyradiomics.
"""

import os
import subprocess

import texturekit as tk
from harness import VERSUS, best, data, heading, versus

PEER = """
import sys, time
from radiomics.featureextractor import RadiomicsFeatureExtractor
extractor = RadiomicsFeatureExtractor(sys.argv[3])
start = time.perf_counter()
extractor.execute(*sys.argv[1:3])
print(time.perf_counter() - start)
"""


def speed():
    image, mask, parameters = (data(f"ibsi/ct/{name}") for name in ("image.nii.gz", "mask.nii.gz", "pyradiomics.yaml"))

    def ours():
        return tk.extract(image, masks=mask, pyradiomics=parameters, jobs=1)

    n_features = ours().shape[1]
    command = [os.environ["PYRADIOMICS_PYTHON"], "-c", PEER, image, mask, parameters]
    peer = float(subprocess.run(command, check=True, capture_output=True).stdout)
    heading("A pyradiomics parameter file", *VERSUS)
    versus(f"IBSI's CT tumour, {n_features:,} features", "pyradiomics", best(ours, 2), peer)
