"""Reading, against the plain call of the library that a script would use. Ours also settles channels and nodata."""

import json
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pydicom
import rasterio
import SimpleITK
import tifffile
from PIL import Image
from rasterio.features import rasterize
from rasterio.transform import Affine

from harness import VERSUS, data, heading, race, synthetic, versus
from texturekit.io.images.reading import Reading
from texturekit.io.labels.masks import load_mask
from texturekit.io.rasters import load_image, open_raster
from texturekit.io.writing import map_writer

PLACE = {"driver": "GTiff", "crs": "EPSG:32633", "transform": Affine(10, 0, 500_000, 0, -10, 4_000_000)}
BUDGET = 0.2


def files():
    heading("Reading one file", *VERSUS)
    small, large = synthetic(1, (64, 64), "colour")[0], synthetic(1, (2000, 2000), "colour")[0]
    for name, pixels in (("64² JPEG", small), ("64² PNG", small), ("2,000² PNG", large)):
        path = "a.jpg" if "JPEG" in name else "a.png"
        cv2.imwrite(path, pixels)
        compare(name, path, "Pillow", lambda path: np.asarray(Image.open(path)))
        compare(name, path, "OpenCV", cv2.imread)
    for name, pixels in (("64² TIFF", small), ("2,000² TIFF", large)):
        tifffile.imwrite("a.tif", pixels, compression="zlib")
        compare(name, "a.tif", "tifffile", lambda path: tifffile.imread(path, maxworkers=1))
    compare("3-channel OME-TIFF", data("ordinary/cells.ome.tif"), "tifffile", tifffile.imread)
    compare("64², 13 bands, GeoTIFF", data("eurosat_13band/Forest/Forest_1.tif"), "rasterio", read_masked)
    compare("Landsat GeoTIFF with nodata", data("ordinary/landsat_rgb_nodata.tif"), "rasterio", read_masked)
    ct = data("ibsi/ct/image.nii.gz")
    compare("CT, NIfTI", ct, "nibabel", lambda path: np.asarray(nibabel.load(path).dataobj))
    compare("CT, NIfTI", ct, "SimpleITK", read_itk)
    SimpleITK.WriteImage(SimpleITK.ReadImage(ct), "ct.nrrd")
    compare("CT, NRRD", "ct.nrrd", "SimpleITK", read_itk)
    series = data("ibsi/ct/dicom")
    compare("CT, 60 DICOM files", series, "pydicom", read_pydicom)
    compare("CT, 60 DICOM files", series, "SimpleITK", read_itk_series)


def labels():
    heading("Laying a mask on an image, and writing a map", *VERSUS)
    image = load_image(data("ibsi/ct/image.nii.gz"))
    reference = SimpleITK.ReadImage(data("ibsi/ct/image.nii.gz"))
    nibabel.save(nibabel.load(data("ibsi/ct/mask.nii.gz")).as_reoriented([[2, -1], [0, 1], [1, -1]]), "turned.nii.gz")

    def resample():
        mask = SimpleITK.ReadImage("turned.nii.gz")
        return SimpleITK.Resample(mask, reference, interpolator=SimpleITK.sitkNearestNeighbor)

    times = race(lambda: load_mask("turned.nii.gz", image), resample, budget=BUDGET)
    versus("CT mask in another orientation", "SimpleITK", *times)

    grey = synthetic(1, (2000, 2000))[0]
    write_plainly("scene.tif", grey[None])
    scene = open_raster("scene.tif", Reading())
    Path("fields.geojson").write_text(json.dumps(fields(20)))

    def burn():
        shapes = [feature["geometry"] for feature in json.loads(Path("fields.geojson").read_text())["features"]]
        return rasterize(shapes, scene.shape, transform=PLACE["transform"], dtype="uint8")

    versus("400 polygons on 2,000²", "rasterio", *race(lambda: load_mask("fields.geojson", scene), burn, budget=BUDGET))

    maps = np.stack([grey] * 3).astype(np.float32)

    def write_in_strips():
        with map_writer("ours.tif", scene, ["a", "b", "c"], np.float32) as write:
            for top in range(0, 2000, 250):
                write(top, maps[:, top : top + 250])

    times = race(write_in_strips, lambda: write_plainly("plain.tif", maps), budget=BUDGET)
    versus("Three 2,000² maps; ours also waits for the disk", "rasterio", *times)


def compare(work, path, peer_name, peer):
    versus(work, peer_name, *race(lambda: load_image(path), lambda: peer(path), budget=BUDGET))


def read_masked(path):
    with rasterio.open(path) as file:
        return file.read(masked=True)


def read_itk(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))


def read_itk_series(folder):
    return read_itk(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def read_pydicom(folder):
    slices = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda file: file.ImagePositionPatient[2])
    return np.stack([pydicom.pixels.apply_modality_lut(file.pixel_array, file) for file in slices])


def write_plainly(path, bands):
    count, height, width = bands.shape
    with rasterio.open(path, "w", count=count, height=height, width=width, dtype=bands.dtype, **PLACE) as file:
        file.write(bands)


def fields(per_side):
    """Round fields on a lattice over the scene."""
    angles = np.linspace(0, 2 * np.pi, 33)
    circle = 400 * np.column_stack([np.cos(angles), np.sin(angles)])
    centres = [(500_500 + 1000 * x, 3_999_500 - 1000 * y) for x, y in np.ndindex(per_side, per_side)]
    shapes = [{"type": "Polygon", "coordinates": [(circle + centre).tolist()]} for centre in centres]
    return {"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": shape} for shape in shapes]}
