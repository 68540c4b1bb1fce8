"""Small seeded scans with parameter files, and what pyradiomics 3.0.1 gives for them.

To write values.json again, run this file with a Python that has pyradiomics.
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

VALUES = Path(__file__).with_name("values.json")
MOST_VALUES = 110  # of each case; they are spread over its columns

FILTERS = {name: {} for name in ("Wavelet", "Square", "SquareRoot", "Logarithm", "Exponential", "Gradient")}
FILTERS["LoG"] = {"sigma": [1, 2.5]}
TEXTURES = dict.fromkeys(("firstorder", "ngtdm", "glcm", "glrlm", "glszm", "gldm"))
MRI = {"normalize": True, "normalizeScale": 100, "removeOutliers": 2, "binWidth": 5, "voxelArrayShift": 300}
WAVELETS = {"Wavelet": {"wavelet": "db2", "level": 2, "start_level": 1, "binWidth": 10}, "Original": {}}


def case(image, mask, image_types=None, classes=None, **setting):
    sections = {"setting": setting, "imageType": image_types, "featureClass": classes}
    return image, mask, {name: section for name, section in sections.items() if section is not None}


CT = ("ct.nii.gz", "ct_mask.nii.gz")
MR = ("mr.nrrd", "mr_mask.nrrd")
CASES = {
    "defaults": case(*CT),
    "filters": case(*CT, FILTERS, resampledPixelSpacing=[1, 1, 1]),
    "mri": case(*MR, FILTERS, TEXTURES, **MRI, resampledPixelSpacing=[1.5, 1.5, 0], force2D=True),
    "bin count": case(*MR, FILTERS, binCount=16, preCrop=True, padDistance=1),
    "wavelet levels": case(*MR, WAVELETS),
    "linear": case(*CT, resampledPixelSpacing=[1.6, 1.8, 2], interpolator="sitkLinear", padDistance=0),
    "other planes": case(*CT, {"Wavelet": {}}, TEXTURES, force2D=True, force2Ddimension=2, symmetricalGLCM=False),
    "neighbours": case(*CT, distances=[1, 2], gldm_a=1, label=2),
    "weights": case(*CT, weightingNorm="euclidean"),
    "re-segmented": case(*MR, resegmentRange=[-1, 0.5], resegmentMode="sigma", resegmentShape=True),
    "cropped mask": case("mr.nrrd", "mr_cropped.nrrd", resampledPixelSpacing=[1, 1, 1]),
    "corrected mask": case("mr.nrrd", "mr_cropped.nrrd", correctMask=True),
    "layer": case("mr.nrrd", "mr_layers.nrrd", label_channel=1),
    "one slice": case("ct.nii.gz", "ct_slice.nii.gz", force2D=True),
    "sparse": case("ct.nii.gz", "ct_sparse.nii.gz"),
    "flat": case("flat.png", "flat_mask.png", binWidth=8),
}


def write_scans(folder):
    random = np.random.RandomState(0)  # whose numbers are the same in every version of NumPy
    shape = (11, 19, 16)
    z, y, x = np.indices(shape)
    values = 90 * np.sin(x / 2 + z) * np.cos(y / 3) + 30 * random.normal(size=shape)
    mask = (((z - 5) / 4) ** 2 + ((y - 9) / 6) ** 2 + ((x - 8) / 5) ** 2 + random.random(shape) / 2 < 1).astype("u1")
    mask[:3, :4, :4] = 2
    turned_and_flipped = [0.8, -0.6, 0, -0.6, -0.8, 0, 0, 0, 1]
    scans = {
        "ct.nii.gz": values.astype("i2"),
        "ct_mask.nii.gz": mask,
        "ct_slice.nii.gz": mask * (z == 5),
        "ct_sparse.nii.gz": (random.random(shape) < 0.02).astype("u1"),
        "mr.nrrd": (values + 300).astype("f4"),
        "mr_mask.nrrd": mask,
        "mr_cropped.nrrd": mask,
        "mr_layers.nrrd": np.stack([1 - mask // 2, mask], axis=-1),
        "flat.png": (values[5] / 2 + 128).astype("u1"),
        "flat_mask.png": mask[5],
    }
    for name, voxels in scans.items():
        image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
        if voxels.ndim > 2:
            image.SetSpacing((0.8, 0.9, 2.5))
            image.SetOrigin((-101.3, 40.7, 12.1))
        if name.startswith("mr"):
            image.SetDirection(turned_and_flipped)
        sitk.WriteImage(image[2:15, 1:17, 1:] if "cropped" in name else image, str(Path(folder, name)))


def summary(names, values):
    """A checksum of the names in their order, and some of the values."""
    chosen = values[:: len(values) // MOST_VALUES + 1] if len(values) > 2 * MOST_VALUES else values
    return {"names": zlib.crc32(",".join(names).encode()), "values": [float(f"{value:.8g}") for value in chosen]}


if __name__ == "__main__":
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    lines = []
    with tempfile.TemporaryDirectory() as folder:
        write_scans(folder)
        for name, (image, mask, parameters) in CASES.items():
            found = RadiomicsFeatureExtractor(parameters).execute(f"{folder}/{image}", f"{folder}/{mask}")
            found = {column: float(value) for column, value in found.items() if not column.startswith("diagnostics")}
            lines.append(f'"{name}": {json.dumps(summary(found, list(found.values())))}')
    VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
