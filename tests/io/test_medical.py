"""NIfTI, NRRD, MetaImage and DICOM."""

import gzip
import itertools

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

import texturekit as tk
from texturekit.io.images.files import files_read
from texturekit.io.images.series import is_image, join_slices
from texturekit.io.labels.masks import load_mask
from texturekit.io.labels.regions import load_regions, open_labels
from texturekit.io.rasters import load_image
from writers import AXIAL, dicom, dicom_series, item, rtstruct

VOLUME = np.random.default_rng(0).integers(0, 1500, (8, 20, 24), np.uint16)
SLICE = VOLUME[0]
MASK = np.zeros(VOLUME.shape, bool)
MASK[1:5, 2:9, 3:17] = VOLUME[1:5, 2:9, 3:17] > 300
OBLIQUE = np.array([[0.8, -0.3, 0, -31.7], [0.6, 0.4, 0, 12.2], [0, 0, 2.5, 101.3], [0, 0, 0, 1]])
ORIENTATIONS = [
    np.column_stack([order, signs])
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def nifti(path, volume, affine=OBLIQUE, kind=nibabel.Nifti1Image):
    nibabel.save(kind(volume.T.astype(np.uint8) if volume.dtype == bool else volume.T, affine), path)
    return path


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_is_rescaled_and_has_slices_first(tmp_path, name):
    image = nibabel.Nifti1Image(VOLUME.T, OBLIQUE)
    image.header.set_slope_inter(0.1, -100)
    nibabel.save(image, tmp_path / name)
    assert_array_equal(tk.read_image(tmp_path / name), nibabel.load(tmp_path / name).get_fdata().T)
    assert load_image(tmp_path / name).grid.spacing == (2.5, 0.5, 1)
    with pytest.raises(tk.InputError, match="no band 7"):
        tk.read_image(tmp_path / name, band=7)


def test_nifti_in_its_less_common_forms(tmp_path):
    sheared = OBLIQUE + np.diag([0, 0.4, 0], 1)
    whole = nifti(tmp_path / "whole.nii", VOLUME).read_bytes()
    (tmp_path / "two_parts.nii.gz").write_bytes(gzip.compress(whole[:999]) + gzip.compress(whole[999:]))
    for path in (
        nifti(tmp_path / "second.nii.gz", VOLUME, kind=nibabel.Nifti2Image),
        nifti(tmp_path / "sheared.nii", VOLUME, sheared),
        nifti(tmp_path / "big_endian.nii.gz", VOLUME.astype(">u2")),
        nifti(tmp_path / "pair.img", VOLUME, kind=nibabel.Nifti1Pair),
        nifti(tmp_path / "analyze.img", VOLUME.astype(np.int16), kind=nibabel.AnalyzeImage),
        tmp_path / "analyze.hdr",
        tmp_path / "two_parts.nii.gz",
    ):
        assert_array_equal(tk.read_image(path), VOLUME)
    nifti(tmp_path / "second.nii", VOLUME[::-1])  # an unzipped namesake has no say
    assert_array_equal(tk.read_image(tmp_path / "second.nii.gz"), VOLUME)
    assert_array_equal(load_image(nifti(tmp_path / "holes.nii.gz", np.where(MASK, VOLUME, np.nan))).valid, MASK)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_itk_formats_lie_where_the_same_nifti_does(tmp_path, name):
    SimpleITK.WriteImage(SimpleITK.ReadImage(nifti(tmp_path / "a.nii", VOLUME)), tmp_path / name, True)
    image, expected = load_image(tmp_path / name), load_image(tmp_path / "a.nii")
    assert_array_equal(image.pixels, VOLUME)
    assert image.grid.spacing == expected.grid.spacing
    assert_allclose(image.grid.affine, expected.grid.affine, atol=1e-5)
    assert len(files_read(tmp_path / name)) == (2 if name in ("a.nhdr", "a.mhd") else 1)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.dcm"])
def test_a_cut_volume_is_refused(tmp_path, name):
    path = tmp_path / name
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOLUME), path)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(tk.InputError, match=r"damaged|cut short"):
        tk.read_image(path)


def test_a_mask_in_any_of_the_48_orientations_or_cropped_marks_the_same_voxels(tmp_path):
    image = load_image(nifti(tmp_path / "image.nii", VOLUME))
    mask = nibabel.load(nifti(tmp_path / "mask.nii", MASK))
    for source in (mask, mask.slicer[3:17, 2:9, 1:5]):
        for orientation in ORIENTATIONS:
            nibabel.save(source.as_reoriented(orientation), tmp_path / "turned.nii")
            assert_array_equal(load_mask(tmp_path / "turned.nii", image), MASK)


def test_a_nifti_mask_is_laid_on_dicom_slices(tmp_path):
    series = dicom_series(tmp_path / "ct", VOLUME)
    front_to_back = np.diag([-1.0, 1, 1, 1])
    front_to_back[1, 3] = -19
    mask = nifti(tmp_path / "mask.nii", MASK[:, ::-1], front_to_back)
    assert_array_equal(tk.extract([series], "glcm", masks=[mask]), tk.extract([series], "glcm", masks=[MASK]))
    assert_array_equal(load_mask(mask, load_image(series / "3.dcm")), MASK[3])


def test_a_mask_with_no_place_is_matched_pixel_for_pixel(tmp_path):
    image = load_image(nifti(tmp_path / "image.nii", VOLUME))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(MASK.view(np.uint8)), tmp_path / "itk.nrrd")
    for path in (
        nifti(tmp_path / "identity.nii", MASK, np.eye(4)),
        nifti(tmp_path / "none.nii", MASK, None),
        "itk.nrrd",
    ):
        assert_array_equal(load_mask(tmp_path / path, image), MASK)
    with pytest.raises(tk.InputError, match="shape"):
        load_mask(nifti(tmp_path / "short.nii", MASK[1:], np.eye(4)), image)
    with pytest.raises(tk.InputError, match="do not overlap"):
        load_mask(nifti(tmp_path / "far.nii", MASK, np.diag([2, 2, 2, 1])), image)


def test_a_slicer_segment_is_picked_by_name(tmp_path):
    segments = SimpleITK.GetImageFromArray(np.where(MASK, 4, 9).astype(np.uint8))
    segments.SetMetaData("Segment0_LabelValue", "4")
    segments.SetMetaData("Segment0_Name", "Tumour")
    SimpleITK.WriteImage(segments, tmp_path / "a.seg.nrrd")
    image = load_image(nifti(tmp_path / "image.nii", VOLUME))
    assert_array_equal(load_mask(tmp_path / "a.seg.nrrd", image, "tumour"), MASK)


def test_a_dicom_series_is_rescaled_and_ordered_by_position(tmp_path):
    for name, z in (("a.dcm", 2), ("b.DCM", 0), ("IM0003", 3), ("1.2.840", 1)):
        place = {"ImagePositionPatient": [0, 0, 5 * z - 7], "ImageOrientationPatient": AXIAL, "PixelSpacing": [0.5, 2]}
        dicom(tmp_path / name, VOLUME[z], RescaleSlope=z + 1, RescaleIntercept=-1024, **place)
    expected = VOLUME[:4] * np.arange(1, 5)[:, None, None] - 1024
    assert_array_equal(tk.read_image(tmp_path), expected)
    assert_array_equal(tk.read_image(tmp_path / "a.dcm"), expected[2])
    assert load_image(tmp_path).grid.spacing == (5, 0.5, 2)
    dicom(tmp_path / "other.dcm", SLICE, SeriesInstanceUID="1.2.4")
    with pytest.raises(tk.InputError, match="several DICOM series"):
        tk.read_image(tmp_path)
    assert sorted(map(len, join_slices(map(str, tmp_path.iterdir())))) == [1, 4]


def enhanced(path, frames, depths):
    per_frame = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-z)],
        )
        for z in depths
    ]
    shared = [item(PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)])]
    return dicom(path, frames, PerFrameFunctionalGroupsSequence=per_frame, SharedFunctionalGroupsSequence=shared)


def test_frames_are_ordered_by_position(tmp_path):
    mixed = [0, 2, 4, 6, 1, 3, 5, 7]
    expected = VOLUME - np.arange(8)[:, None, None]
    assert_array_equal(tk.read_image(enhanced(tmp_path / "a.dcm", VOLUME[mixed], mixed)), expected)


def test_echoes_and_gaps_are_refused(tmp_path):
    with pytest.raises(tk.InputError, match="echoes"):
        tk.read_image(enhanced(tmp_path / "a.dcm", VOLUME, [0, 0, 1, 1, 2, 2, 3, 3]))
    for depths in ([0, 1, 2, 3, 13, 14, 15, 16], [0, 2, 4, 6, 8, 10, 12, 13]):
        with pytest.raises(tk.InputError, match=r"gaps.*missing"):
            tk.read_image(dicom_series(tmp_path / "ct", VOLUME, depths))
    rounded = np.round(np.arange(8) * 0.625, 1).tolist()
    assert_array_equal(tk.read_image(dicom_series(tmp_path / "ct", VOLUME, rounded)), VOLUME)


@pytest.mark.parametrize("tags", [{}, {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.5"}])
def test_a_localizer_and_a_structure_set_are_left_out_of_a_series(tmp_path, tags):
    series = dicom_series(tmp_path, VOLUME)
    coronal = {"ImagePositionPatient": [0, 3.5, 0], "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    dicom(series / "scout.dcm", SLICE[:10], **coronal | tags)
    structures = rtstruct(series / "structures.dcm", tumour=[(2, 2, 8, 8, 1)])
    assert_array_equal(tk.read_image(series), VOLUME)
    (slices,) = join_slices(map(str, series.iterdir()))
    assert_array_equal(load_image(slices).pixels, VOLUME)
    assert not is_image(str(structures))
    with pytest.raises(tk.InputError, match="structure set, not an image"):
        tk.read_image(structures)


def test_monochrome1_is_inverted_after_its_lookup_table(tmp_path):
    table = np.rint(65535 * (np.arange(4096) / 4095) ** 2).astype(np.uint16)
    lookup = pydicom.Dataset()
    lookup.add_new("LUTDescriptor", "US", [4096, 0, 16])
    lookup.add_new("LUTData", "OW", table.tobytes())
    path = dicom(tmp_path / "a.dcm", SLICE, "MONOCHROME1", 12, ModalityLUTSequence=[lookup])
    assert_array_equal(tk.read_image(path), 65535 - table[SLICE])


@pytest.mark.parametrize(("representation", "value"), [("SS", -2000), ("US", 63536)])
def test_padding_does_not_count(tmp_path, representation, value):
    pixels = np.where(MASK[2], SLICE, -2000.0).astype(np.int16)
    path = dicom(tmp_path / "a.dcm", pixels, edit=lambda file: file.add_new("PixelPaddingValue", representation, value))
    assert_array_equal(load_image(path).valid, MASK[2])


ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=1, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True),
}


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_compressed_dicom_has_the_values_of_uncompressed(tmp_path, syntax):
    def compress(file):
        file.PixelData = pydicom.encaps.encapsulate([bytes(ENCODERS[syntax](frame)) for frame in VOLUME])
        file["PixelData"].is_undefined_length = True
        file["PixelData"].VR = "OB"
        file.file_meta.TransferSyntaxUID = syntax

    tags = {"kind": "MONOCHROME1", "RescaleSlope": 0.5, "RescaleIntercept": -7, "PixelPaddingValue": int(SLICE[0, 0])}
    expected = load_image(dicom(tmp_path / "plain.dcm", VOLUME, **tags))
    image = load_image(dicom(tmp_path / "a.dcm", VOLUME, edit=compress, **tags))
    assert_array_equal(image.pixels, expected.pixels)
    assert_array_equal(image.valid, expected.valid)


def test_untidy_dicom_is_read(tmp_path):
    assert_array_equal(tk.read_image(dicom(tmp_path / "a.dcm", SLICE, RescaleSlope=None, RescaleIntercept=None)), SLICE)
    bare = pydicom.dcmread(tmp_path / "a.dcm")
    del bare.file_meta
    bare.preamble = None
    bare.save_as(tmp_path / "IM1", implicit_vr=True, little_endian=True)
    assert is_image(str(tmp_path / "IM1"))
    assert_array_equal(tk.read_image(tmp_path / "IM1"), SLICE)


@pytest.fixture
def structures(tmp_path):
    """A body, and inside it a tumour with a hole in its second slice."""
    body = [(1, 1, 23, 19, z) for z in range(8)]
    path = rtstruct(tmp_path / "plan.rtss", Body=body, Tumour=[(4, 5, 12, 11, 2), (4, 5, 12, 11, 3), (6, 7, 8, 9, 3)])
    tumour = np.zeros(VOLUME.shape, bool)
    tumour[2:4, 5:11, 4:12] = True
    tumour[3, 7:9, 6:8] = False
    return path, tumour


def test_a_structure_is_picked_by_name_or_number(tmp_path, structures):
    path, tumour = structures
    image = load_image(dicom_series(tmp_path / "ct", VOLUME))
    for value in ("Tumour", "tumour", 2):
        assert_array_equal(load_mask(path, image, value), tumour)
    for value, message in ((None, "Body, Tumour.*--mask-value"), ("Liver", "nothing called 'Liver'")):
        with pytest.raises(tk.InputError, match=message):
            load_mask(path, image, value)
    with pytest.raises(tk.InputError, match="does not say where it lies"):
        load_mask(path, load_image(SLICE), 2)


def test_structures_that_overlap_are_each_whole(tmp_path, structures):
    path, tumour = structures
    series = dicom_series(tmp_path / "ct", VOLUME)
    regions = load_regions(path, load_image(series))
    assert regions.names == {1: "Body", 2: "Tumour"}
    assert regions.cut(0)[1].sum() == 8 * 18 * 22
    box, inside = regions.cut(1)
    assert_array_equal(inside, tumour[box])
    labels = open_labels(path, load_image(series / "3.dcm"))
    assert_array_equal(labels.read((slice(0, 20),)) == 2, tumour[3])


def test_contours_follow_an_image_that_was_turned_or_resampled(tmp_path, structures):
    path, tumour = structures
    straight = nibabel.load(nifti(tmp_path / "a.nii", tumour, np.diag([-1.0, -1, 1, 1])))
    for orientation in ORIENTATIONS[::5]:
        nibabel.save(straight.as_reoriented(orientation), tmp_path / "turned.nii")
        image = load_image(tmp_path / "turned.nii")
        assert_array_equal(load_mask(path, image, "Tumour"), image.pixels > 0)
    thin = load_image(dicom_series(tmp_path / "thin", np.repeat(VOLUME, 2, axis=0), np.arange(16) / 2 - 0.25))
    assert load_mask(path, thin, "Body")[:, 10, 10].all()


def test_the_ct_phantom_is_one_scan_in_both_formats(data):
    folder = data / "ibsi/ct"
    from_nifti, from_dicom = load_image(folder / "image.nii.gz"), load_image(folder / "dicom")
    assert_array_equal(from_dicom.pixels, from_nifti.pixels)
    assert from_dicom.grid.spacing == from_nifti.grid.spacing == (3, 0.977, 0.977)
    mask = tk.read_image(folder / "mask.nii.gz") > 0
    assert_array_equal(load_mask(folder / "mask.nii.gz", from_dicom), mask)
    for image in (from_nifti, from_dicom):
        contoured = load_mask(folder / "structures.dcm", image, "GTV-1")
        assert 2 * (contoured & mask).sum() / (contoured.sum() + mask.sum()) >= 0.99
    table = tk.extract([folder / "image.nii.gz", folder / "dicom"], "glcm", masks=folder / "mask.nii.gz")
    assert_allclose(table.iloc[0], table.iloc[1], rtol=1e-12)
