"""NIfTI, NRRD, MetaImage and DICOM."""

import gzip
import itertools
import locale
import types

import imagecodecs
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

import texturekit as tk
from texturekit.image.channels import ChannelRules
from texturekit.io.images import volumes
from texturekit.io.images.files import files_read
from texturekit.io.images.reading import Reading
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
AS_IN_OLD_MODELS = Reading(rules=ChannelRules(stored_values=True))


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


def test_gzipped_dicom_is_found_and_read(tmp_path):
    for number, path in enumerate(sorted(dicom_series(tmp_path, VOLUME).iterdir())):
        name = f"{path.name}.gz" if number % 2 else f"IM{number}.gz"
        (tmp_path / name).write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert_array_equal(tk.read_image(tmp_path), VOLUME)
    assert len(tk.extract(tmp_path, "statistics", volume=True)) == 1
    assert len(tk.extract(tmp_path, "statistics")) == 8
    cut = tmp_path / "1.dcm.gz"
    cut.write_bytes(cut.read_bytes()[:-300])
    with pytest.raises(tk.InputError, match=r"damaged|cut short"):
        tk.read_image(cut)


def test_slices_microns_apart_are_read_and_rounded_repeats_are_not(tmp_path):
    depths = np.round(np.arange(8) * 0.009, 6).tolist()
    image = load_image(dicom_series(tmp_path, VOLUME, depths, PixelSpacing=[0.009] * 2, FrameOfReferenceUID="1.7"))
    assert_array_equal(image.pixels, VOLUME)
    assert (image.grid.spacing, image.grid.frame_of_reference) == ((0.009,) * 3, "1.7")
    with pytest.raises(tk.InputError, match="share a position"):
        load_image(dicom_series(tmp_path, VOLUME, [0, 0.005, 1, 1.005, 2, 2.005, 3, 3.005]))


def test_a_real_pet_scan_is_in_suv_but_for_an_old_model(data, caplog):
    stored = load_image(data / "ordinary/pet", AS_IN_OLD_MODELS).pixels
    assert not caplog.text
    assert_allclose(tk.read_image(data / "ordinary/pet"), stored * 2.429e-4, rtol=3e-4)
    assert "body-weight SUV" in caplog.text


def pet_series(folder, tracer=None, **tags):
    """70 kg and 350 MBq, scanned after one half-life: 1 Bq/ml is an SUV of 4e-4."""
    drug = {"RadionuclideTotalDose": 350e6, "RadionuclideHalfLife": 3600, "RadiopharmaceuticalStartTime": "100000"}
    scan = {"Modality": "PT", "Units": "BQML", "DecayCorrection": "START", "CorrectedImage": ["DECY", "ATTN"]}
    scan |= {"SeriesDate": "20200102", "SeriesTime": "110000", "AcquisitionTime": "110500", "PatientWeight": 70}
    scan["RadiopharmaceuticalInformationSequence"] = [item(**drug | (tracer or {}))]
    return dicom_series(folder, VOLUME, **scan | tags)


def private(tag, text):
    return lambda file: file.add_new(tag, "UN", text)


def value_map(unit, first=0, last=65535, **tags):
    mapping = item(MeasurementUnitsCodeSequence=[item(CodeValue=unit)], **tags)
    mapping.add_new("RealWorldValueFirstValueMapped", "US", first)
    mapping.add_new("RealWorldValueLastValueMapped", "US", last)
    return mapping


def linear_map(unit, slope, **ends):
    return value_map(unit, RealWorldValueSlope=slope, RealWorldValueIntercept=0.0, **ends)


AFTER_MIDNIGHT = {"SeriesTime": "003000", "AcquisitionTime": "003000"}
PROCESSED_AGAIN = {"SeriesTime": "150000"}
ZIRCONIUM = {"RadionuclideHalfLife": 72 * 3600}
SUV_CASES = {
    "start": ({}, {}, 4e-4),
    "admin": ({}, {"DecayCorrection": "ADMIN"}, 2e-4),
    # The mean activity over the second half-life is 1 / (4 ln 2) of the dose.
    "none": (
        {},
        {"DecayCorrection": "NONE", "AcquisitionTime": "11", "ActualFrameDuration": 3600_000},
        8e-4 * np.log(2),
    ),
    "midnight": ({"RadiopharmaceuticalStartTime": "233000"}, AFTER_MIDNIGHT, 4e-4),
    "shifted dates": ({"RadiopharmaceuticalStartDateTime": "20110505100000"}, {}, 4e-4),
    "time zone": (
        {"RadiopharmaceuticalStartDateTime": "20200102080000+0000"},
        {"TimezoneOffsetFromUTC": "+0200"},
        4e-4,
    ),
    "days": (ZIRCONIUM | {"RadiopharmaceuticalStartDateTime": "20191230110000"}, {}, 4e-4),
    "injected during the scan": ({"RadiopharmaceuticalStartTime": "110100"}, {}, 2e-4 * 2 ** (-1 / 60)),
    "grams and MBq": ({"RadionuclideTotalDose": 350}, {"PatientWeight": 70_000}, 4e-4),
    "processed again": ({}, PROCESSED_AGAIN | {"AcquisitionTime": "110000"}, 4e-4),
    "frame reference": ({}, PROCESSED_AGAIN | {"ActualFrameDuration": 2000, "FrameReferenceTime": 301_000}, 4e-4),
    "GE": ({}, PROCESSED_AGAIN | {"Manufacturer": "GE", "edit": private(0x0009100D, b"20200102110000")}, 4e-4),
    "blank series time": ({}, {"SeriesTime": "000000", "AcquisitionTime": "110000"}, 4e-4),
    "early series time": ({}, {"SeriesTime": "010101", "AcquisitionTime": "110000"}, 4e-4),
    "blank acquisition time": ({}, {"AcquisitionTime": "000000"}, 4e-4),
    "blank date and time": ({"RadiopharmaceuticalStartDateTime": "20200102000000"}, {}, 4e-4),
    "mouse": ({"RadionuclideTotalDose": 10}, {"PatientWeight": 0.02}, 4e-6),
    "rubidium": ({"RadionuclideHalfLife": 75, "RadiopharmaceuticalStartTime": "105230"}, {}, 64 * 2e-4),
    "already SUV": ({}, {"Units": "GML", "PatientWeight": None}, 1),
    "Philips SUV": ({}, {"Units": "CNTS", "edit": private(0x70531000, b"0.25")}, 0.25),
    "Philips Bq": ({}, {"Units": "CNTS", "edit": private(0x70531009, b"10")}, 4e-3),
    "mapped": ({}, {"RealWorldValueMappingSequence": [linear_map("Bq/ml", 9.0), linear_map("g/ml{SUVbw}", 0.5)]}, 0.5),
    "enhanced": (
        {},
        {"Units": None, "DecayCorrection": None, "DecayCorrected": "YES", "DecayCorrectionDateTime": "20200102120000"}
        | {"RealWorldValueMappingSequence": [linear_map("Bq/ml", 2.0)]},
        16e-4,
    ),
}


@pytest.mark.parametrize(("tracer", "tags", "factor"), SUV_CASES.values(), ids=SUV_CASES)
def test_pet_is_read_as_suv(tmp_path, tracer, tags, factor):
    assert_allclose(tk.read_image(pet_series(tmp_path, tracer, **tags)), VOLUME * factor, rtol=1e-6)
    assert_array_equal(load_image(tmp_path, AS_IN_OLD_MODELS).pixels, VOLUME)


@pytest.mark.parametrize(
    ("tracer", "tags", "reason"),
    [
        ({}, {"PatientWeight": None}, "no PatientWeight"),
        ({"RadionuclideTotalDose": 0}, {}, "no RadionuclideTotalDose"),
        ({"RadiopharmaceuticalStartTime": "130000"}, {}, "do not fit together"),
        ({"RadiopharmaceuticalStartTime": "050000"}, {}, "do not fit together"),
        ({"RadiopharmaceuticalStartTime": "000000"}, {"SeriesTime": "030000", "AcquisitionTime": "030000"}, "no Radio"),
        ({}, {"SeriesTime": "000000", "AcquisitionTime": "000000"}, "when the scan was made"),
        ({"RadionuclideTotalDose": 10.5}, {}, "10.5 is not plausible"),
        ({"RadionuclideTotalDose": 350_000}, {}, "not plausible"),
        ({"RadionuclideTotalDose": 350e9}, {}, "not plausible"),
        (ZIRCONIUM, {}, "day of its injection"),
        ({}, {"CorrectedImage": ["DECY"]}, "attenuation"),
        ({}, {"Units": "CNTS"}, "in counts"),
        ({}, {"Units": "GML", "SUVType": "LBM"}, "type LBM"),
    ],
)
def test_pet_that_cannot_be_suv_keeps_its_unit_and_says_why(tmp_path, caplog, tracer, tags, reason):
    assert_array_equal(tk.read_image(pet_series(tmp_path, tracer, **tags)), VOLUME)
    assert "cannot be compared with SUV" in caplog.text
    assert reason in caplog.text


@pytest.mark.parametrize(("first", "step"), [(0, 2), (0, -2), (-30, 2)], ids=["offsets", "downwards", "absolute"])
def test_a_dose_grid_is_scaled_and_placed(tmp_path, first, step):
    place = {"ImagePositionPatient": [0, 0, -30], "ImageOrientationPatient": AXIAL, "PixelSpacing": [1, 1]}
    offsets = [first + step * number for number in range(8)]
    path = dicom(
        tmp_path / "a.dcm", VOLUME, Modality="RTDOSE", DoseGridScaling=0.01, GridFrameOffsetVector=offsets, **place
    )
    image = load_image(path)
    affine = np.diag([-1.0, -1, step, 1])
    affine[2, 3] = -30
    assert image.grid.spacing == (2, 1, 1)
    assert_allclose(
        image.pixels[load_mask(nifti(tmp_path / "m.nii", MASK, affine), image)].sum(), VOLUME[MASK].sum() / 100
    )
    assert_array_equal(load_image(path, AS_IN_OLD_MODELS).pixels, VOLUME)


def test_spect_is_placed_by_its_detector(tmp_path):
    detector = item(ImagePositionPatient=[0, 0, 14], ImageOrientationPatient=AXIAL)
    tags = {"Modality": "NM", "ImageType": ["ORIGINAL", "PRIMARY", "RECON TOMO"], "PixelSpacing": [1, 1]}
    image = load_image(
        dicom(tmp_path / "a.dcm", VOLUME, DetectorInformationSequence=[detector], SpacingBetweenSlices=-2, **tags)
    )
    assert_array_equal(image.pixels, VOLUME[::-1])
    assert image.grid.affine[2] == (2, 0, 0, 0)


def test_value_maps_replace_the_rescale_over_their_ranges(tmp_path):
    table = value_map("ms", 100, 199, RealWorldValueLUTData=np.sqrt(np.arange(100)).tolist())
    maps = [linear_map("ms", 3.0, first=200, last=999), table, linear_map("s", 0.003)]
    path = dicom(tmp_path / "a.dcm", SLICE, RescaleSlope=7, RescaleIntercept=0, RealWorldValueMappingSequence=maps)
    image = load_image(path)
    assert_array_equal(image.valid, (SLICE >= 100) & (SLICE < 1000))
    expected = np.where(SLICE < 200, np.sqrt(np.abs(SLICE - 100.0)), 3.0 * SLICE)
    assert_allclose(image.pixels[image.valid], expected[image.valid])
    assert_array_equal(load_image(path, AS_IN_OLD_MODELS).pixels, 7 * SLICE)


def test_float_padding_does_not_count(tmp_path):
    def as_floats(file):
        del file.PixelData, file.BitsStored, file.HighBit, file.PixelRepresentation
        file.BitsAllocated = 32
        file.FloatPixelData = np.where(MASK[2], SLICE, -1.5).astype("<f4").tobytes()

    image = load_image(dicom(tmp_path / "a.dcm", SLICE, edit=as_floats, FloatPixelPaddingValue=-1.5))
    assert_array_equal(image.valid, MASK[2])


ULTRASOUND = item(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.02, PhysicalDeltaY=0.01)


@pytest.mark.parametrize(
    "tags",
    [
        {"ImagerPixelSpacing": [0.15, 0.3], "EstimatedRadiographicMagnificationFactor": 1.5},
        {"SequenceOfUltrasoundRegions": [ULTRASOUND]},
        {"ImagePlanePixelSpacing": [0.1, 0.2]},
        {"NominalScannedPixelSpacing": [0.1, 0.2]},
    ],
)
def test_a_pixel_size_is_found_in_other_elements(tmp_path, tags):
    assert load_image(dicom(tmp_path / "a.dcm", SLICE, **tags)).grid.spacing == (0.1, 0.2)


def test_a_tilted_gantry_leaves_the_true_voxel_volume(tmp_path):
    series = dicom_series(tmp_path, VOLUME, ImageOrientationPatient=[1, 0, 0, 0, 0.8, 0.6])
    assert load_image(series).grid.spacing == (0.8, 1, 1)
    assert load_image(series, AS_IN_OLD_MODELS).grid.spacing == (1, 1, 1)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"ImageType": ["ORIGINAL", "MOSAIC"]}, "mosaic"),
        ({"TotalPixelMatrixRows": 40}, "whole-slide"),
        ({"Modality": "NM", "NumberOfEnergyWindows": 2}, "NumberOfEnergyWindows"),
    ],
)
def test_frames_that_are_not_slices_are_refused(tmp_path, tags, message):
    with pytest.raises(tk.InputError, match=message):
        tk.read_image(dicom(tmp_path / "a.dcm", VOLUME, **tags))


@pytest.mark.parametrize(
    ("tags", "message"),
    [({"PixelSpacing": [2, 2]}, "PixelSpacing"), ({"ImagePositionPatient": [3, 0, 4]}, "even grid")],
)
def test_a_slice_off_the_grid_is_refused(tmp_path, tags, message):
    place = {"ImagePositionPatient": [0, 0, 4], "ImageOrientationPatient": AXIAL, "PixelSpacing": [1, 1]}
    dicom(dicom_series(tmp_path, VOLUME) / "4.dcm", VOLUME[4], **place | tags)
    with pytest.raises(tk.InputError, match=message):
        tk.read_image(tmp_path)


@pytest.mark.parametrize("shift", [5, 1.3])
@pytest.mark.parametrize("sform_code", [1, 2, 4])
def test_masks_from_itk_and_nibabel_lie_in_place_when_qform_and_sform_differ(tmp_path, shift, sform_code):
    moved = OBLIQUE.copy()
    moved[:, 3] += shift * OBLIQUE[:, 0]
    scan = nibabel.Nifti1Image(VOLUME.T, None)
    scan.set_qform(OBLIQUE, 1)
    scan.set_sform(moved, sform_code)
    nibabel.save(scan, tmp_path / "scan.nii")
    image = load_image(tmp_path / "scan.nii")
    by_itk = SimpleITK.GetImageFromArray(MASK.view(np.uint8))
    by_itk.CopyInformation(SimpleITK.ReadImage(tmp_path / "scan.nii"))
    for mask, name in itertools.product((by_itk, by_itk[3:17, 2:9, 1:5], by_itk[::-1]), ("m.nii", "m.nrrd")):
        SimpleITK.WriteImage(mask, tmp_path / name)
        assert_array_equal(load_mask(tmp_path / name, image), MASK)
    by_nibabel = nibabel.load(nifti(tmp_path / "n.nii", MASK, moved))
    with_header = nibabel.Nifti1Image(MASK.T.view(np.uint8), None, scan.header)
    for mask in (by_nibabel, by_nibabel.slicer[3:17, 2:9, 1:5], with_header):
        nibabel.save(mask, tmp_path / "m.nii")
        assert_array_equal(load_mask(tmp_path / "m.nii", image), MASK)


def nrrd(path, *fields, values=VOLUME):
    sizes = " ".join(map(str, values.shape[::-1]))
    lines = ["NRRD0005", "type: ushort", "dimension: 3", f"sizes: {sizes}", "endian: little", "encoding: raw", *fields]
    path.write_bytes("\n".join([*lines, "", ""]).encode() + values.astype("<u2").tobytes())
    return path


PLACED = ("space: RAS", "space directions: (2,0,0) (0,2,0) (0,0,4)", "space origin: (10,20,30)")


def test_nrrd_units_give_millimetres_and_masks_fit_with_or_without_them(tmp_path):
    path = nrrd(tmp_path / "a.nrrd", *PLACED, 'space units: "cm" "cm" "cm"')
    image = load_image(path)
    assert image.grid.spacing == (40, 20, 20)
    assert load_image(path, AS_IN_OLD_MODELS).grid.spacing == (4, 2, 2)
    in_millimetres = nibabel.affines.from_matvec(np.diag([20, 20, 40]), [100, 200, 300])
    for mask in (nrrd(tmp_path / "m.nrrd", *PLACED, values=MASK), nifti(tmp_path / "m.nii", MASK, in_millimetres)):
        assert_array_equal(load_mask(mask, image), MASK)
    assert load_image(nrrd(path, "spacings: 2 2 4", 'units: "microns" "µm" "um"')).grid.spacing == (0.004, 0.002, 0.002)
    assert load_image(nrrd(path)).grid.spacing is None
    with pytest.raises(tk.InputError, match="unknown one"):
        load_image(nrrd(path, *PLACED, 'space units: "ell" "ell" "ell"'))


def test_nrrd_kinds_are_honoured(tmp_path):
    with pytest.raises(tk.InputError, match="time"):
        load_image(nrrd(tmp_path / "a.nrrd", "kinds: domain domain time"))
    colours = np.stack([*VOLUME[:3], 65535 * MASK[2]], axis=-1)
    image = load_image(nrrd(tmp_path / "a.nrrd", "kinds: RGBA-color domain domain", values=colours))
    assert image.colour
    assert_array_equal(image.valid, MASK[2])


def test_nifti_alpha_hides_voxels(tmp_path):
    colours = np.stack([*VOLUME[:3], 255 * MASK[2]], axis=-1).astype(np.uint8)
    packed = colours.view([(name, "u1") for name in "RGBA"])[..., 0]
    assert_array_equal(load_image(nifti(tmp_path / "a.nii", packed)).valid, MASK[2])


def test_metaimage_intensity_function_and_unit_are_applied(tmp_path):
    path = tmp_path / "a.mha"
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOLUME), path)
    fields = b"DistanceUnits = cm\nElementToIntensityFunctionSlope = 2\nElementToIntensityFunctionOffset = -5\n"
    path.write_bytes(path.read_bytes().replace(b"ElementType", fields + b"ElementType"))
    image = load_image(path)
    assert_array_equal(image.pixels, 2.0 * VOLUME - 5)
    assert image.grid.spacing == (10, 10, 10)
    assert_array_equal(load_image(path, AS_IN_OLD_MODELS).pixels, VOLUME)


def test_itk_opens_any_name_on_a_simulated_windows(tmp_path, monkeypatch):
    """There, the C library finds a UTF-8 name only under a UTF-8 locale."""
    locales = ["German_Germany.1252"]

    def setlocale(category, name=None):
        locales.extend([name] if name else [])
        return locales[-1]

    class Reader(SimpleITK.ImageFileReader):
        def SetFileName(self, name):
            super().SetFileName(name.encode().decode("utf-8" if locales[-1] == ".UTF8" else "cp1252"))

    (tmp_path / "Müller").mkdir()
    path = nrrd(tmp_path / "Müller" / "a.nrrd")
    monkeypatch.setattr(SimpleITK, "ImageFileReader", Reader)
    monkeypatch.setattr(locale, "setlocale", setlocale)
    monkeypatch.setattr(volumes, "sys", types.SimpleNamespace(platform="win32"))
    assert_array_equal(tk.read_image(path), VOLUME)
    assert locales[-1] == "German_Germany.1252"


@pytest.mark.parametrize(("aggregate", "noticed"), [({}, True), ({"aggregate": "2d-averaged"}, False)])
def test_resampling_only_the_plane_of_thick_slices_gets_a_notice(tmp_path, caplog, aggregate, noticed):
    tk.extract([nifti(tmp_path / "a.nii", VOLUME, np.diag([1, 1, 10, 1]))], "glcm", spacing=(1.5, 1.5), **aggregate)
    assert ("far from cubes" in caplog.text) == noticed


def test_a_job_refuses_pet_in_another_unit(tmp_path):
    scans = [pet_series(tmp_path / "a", PatientWeight=None), pet_series(tmp_path / "b"), pet_series(tmp_path / "c")]
    with pytest.raises(tk.InputError, match=r"a: its values are in Bq/ml.*in body-weight SUV"):
        tk.extract(scans, "statistics")
    with pytest.raises(tk.InputError, match=r"its values are in Bq/ml.*in body-weight SUV"):
        tk.extract(
            pd.DataFrame({"path:A": [tk.read_image(scans[1])] * 3, "path:PET": scans}), "statistics", volume=True
        )


def test_a_model_refuses_pet_in_another_unit(tmp_path):
    scans = [pet_series(tmp_path / str(weight), PatientWeight=weight) for weight in (50, 52, 100, 104)]
    tk.TextureClassifier("statistics", volume=True).fit(scans, list("aabb")).save(tmp_path / "m.tkm")
    model = tk.load_model(tmp_path / "m.tkm")
    assert model.predict(scans[:1]) == ["a"]
    in_becquerels = pet_series(tmp_path / "other", PatientWeight=None)
    for given in ([in_becquerels], [scans[0], in_becquerels, in_becquerels]):
        with pytest.raises(tk.InputError, match=r"other: its values are in Bq/ml.*learnt from values in body-weight"):
            model.predict(given)
    assert load_image(scans[0]).crop(np.s_[:2, :2, :2]).form.unit == "body-weight SUV"
