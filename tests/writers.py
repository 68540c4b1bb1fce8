"""Small files of the kinds that other programs write."""

import json
import warnings

import numpy as np
import pydicom
import rasterio
from pydicom import uid
from rasterio.transform import Affine

WEST, NORTH = 500_000, 4_000_000
AXIAL = [1, 0, 0, 0, 1, 0]


def north_up(west=WEST, north=NORTH, size=10):
    return Affine(size, 0, west, 0, -size, north)


def geotiff(path, bands, names=None, palette=None, **options):
    """`bands` is (row, column) or (band, row, column)."""
    bands = bands.reshape(-1, *bands.shape[-2:])
    count, height, width = bands.shape
    options = {"driver": "GTiff", "crs": "EPSG:32633", "transform": north_up()} | options
    size = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    with warnings.catch_warnings(action="ignore"), rasterio.open(path, "w", **size, **options) as file:
        file.write(bands)
        if names:
            file.descriptions = names
        if palette is not None:
            file.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
    return path


def rectangle(left, top, right, bottom, placed=True):
    """A ring along the edges of some pixels of `north_up()`, or in pixels."""
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return [[WEST + 10 * x, NORTH - 10 * y] if placed else [x, y] for x, y in corners]


def geojson(path, *features, crs="EPSG:32633"):
    """Each feature is its rings and its properties."""
    members = [
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": rings}, "properties": properties}
        for rings, properties in features
    ]
    document = {"type": "FeatureCollection", "features": members}
    if crs:
        document["crs"] = {"type": "name", "properties": {"name": crs}}
    path.write_text(json.dumps(document))
    return path


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def dicom(path, pixels=None, kind="MONOCHROME2", bits=16, edit=None, **tags):
    file = item(SOPClassUID=uid.CTImageStorage, SOPInstanceUID=uid.generate_uid(), SeriesInstanceUID="1.2.3")
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        file.set_pixel_data(pixels, kind, bits)
    file.update(tags)
    if edit:
        edit(file)
    file.save_as(path, enforce_file_format=True)
    return path


def dicom_series(folder, volume, depths=None, **tags):
    """Slices 1 mm apart, with pixels of 1 mm, so that a voxel's x, y and z are its column, row and slice."""
    folder.mkdir(exist_ok=True)
    for number, depth in enumerate(range(len(volume)) if depths is None else depths):
        place = {"ImagePositionPatient": [0, 0, depth], "ImageOrientationPatient": AXIAL, "PixelSpacing": [1, 1]}
        dicom(folder / f"{number}.dcm", volume[number], **place | tags)
    return folder


def rtstruct(path, **structures):
    """Each structure is a list of (left, top, right, bottom, z), along the edges of `dicom_series`' pixels."""

    def contour(left, top, right, bottom, z):
        corners = np.array(rectangle(left, top, right, bottom, placed=False)[:4]) - 0.5
        return item(ContourGeometricType="CLOSED_PLANAR", ContourData=[v for x, y in corners for v in (x, y, z)])

    numbered = list(enumerate(structures.items(), 1))
    return dicom(
        path,
        SOPClassUID=uid.RTStructureSetStorage,
        SeriesInstanceUID="1.2.9",
        Modality="RTSTRUCT",
        StructureSetROISequence=[item(ROINumber=number, ROIName=name) for number, (name, _) in numbered],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=[contour(*box) for box in boxes])
            for number, (_, boxes) in numbered
        ],
    )
