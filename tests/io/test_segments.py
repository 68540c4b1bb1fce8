"""Masks as medical tools write them: DICOM SEG, layered Slicer files and structure sets, on any grid."""

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import rasterio
import tifffile
from numpy.testing import assert_array_equal
from pydicom import uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

import texturekit as tk
from texturekit.io.companions import Companions
from texturekit.io.images.series import is_image
from texturekit.io.labels.masks import load_mask
from texturekit.io.labels.regions import load_regions, open_labels
from texturekit.io.rasters import load_image
from writers import AXIAL, dicom, dicom_series, item, rtstruct

VOLUME = np.random.default_rng(0).integers(0, 1000, (12, 21, 23), np.uint16)  # a frame is no whole number of bytes
TUMOUR, NODE = np.zeros((2, *VOLUME.shape), bool)
TUMOUR[[1, 2, 3, 7], 4:12, 3:14] = True
NODE[3:6, 8:18, 10:20] = True
NAMES = ("tumour", "Node, left")


def scan(folder, step=2, length=12, start=0, **tags):
    volume = np.resize(VOLUME, (length, 21, 23))
    return load_image(dicom_series(folder, volume, (start + step * np.arange(length)).tolist(), **tags))


def nifti(path, voxels, steps=(1, 1, 2), origin=(0, 0, 0), turn=0, dtype=None):
    affine = nibabel.affines.from_matvec(Rotation.from_euler("x", turn, degrees=True).as_matrix() * steps, origin)
    nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([-1, -1, 1, 1]) @ affine, dtype=dtype), path)
    return path


def seg(path, kind="BINARY", segments=(TUMOUR, NODE), placed=True, **tags):
    """Write the frames that are not empty, last first, for slices 2 mm apart."""
    layers = [sum(number * each for number, each in enumerate(segments, 1))] if kind == "LABELMAP" else segments
    frames = [(k, z, layer[z]) for k, layer in enumerate(layers, 1) for z in range(len(layer)) if layer[z].any()][::-1]
    pixels = np.array([frame for *_, frame in frames], np.uint8)
    groups = [item(SegmentIdentificationSequence=[item(ReferencedSegmentNumber=k)]) for k, *_ in frames]
    for group, (_, z, _) in zip(groups, frames, strict=True):
        if placed:
            group.PlanePositionSequence = [item(ImagePositionPatient=[0, 0, 2 * z])]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 1], SliceThickness=2)],
    )
    names = enumerate(("Background", *NAMES)) if kind == "LABELMAP" else enumerate(NAMES[: len(segments)], 1)
    if kind == "BINARY":
        packed = np.packbits(pixels, bitorder="little").tobytes()
        tags |= {"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelData": packed}
    elif kind == "FRACTIONAL":
        pixels = np.where(pixels, 51, 50).astype(np.uint8)
        tags |= {"MaximumFractionalValue": 100}
    return dicom(
        path,
        pixels,
        bits=8,
        SOPClassUID=uid.SegmentationStorage,
        SeriesInstanceUID="1.2.8",
        Modality="SEG",
        SourceImageSequence=[item(ReferencedSOPClassUID=uid.CTImageStorage)],
        SegmentationType=kind,
        SegmentSequence=[item(SegmentNumber=number, SegmentLabel=name) for number, name in names],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=groups,
        **tags,
    )


def layered(path, notes="Segment{0}_LabelValue:=1\nSegment{0}_Layer:={0}\n"):
    """Write a file that is cropped to its segments, as Slicer's may be."""
    head = "NRRD0004\ntype: uchar\ndimension: 4\nspace: left-posterior-superior\nsizes: 2 20 21 11\nencoding: raw\n"
    head += "space directions: none (1,0,0) (0,1,0) (0,0,2)\nkinds: list domain domain domain\nspace origin: (3,0,2)\n"
    for position, name in enumerate(NAMES):
        head += f"Segment{position}_Name:={name}\n" + notes.format(position)
    path.write_bytes(f"{head}\n".encode() + np.stack([TUMOUR, NODE], -1)[1:, :, 3:].tobytes())
    return path


SEGMENTATIONS = {
    "binary.dcm": (seg, NODE),
    "fractional.dcm": (lambda path: seg(path, "FRACTIONAL"), NODE),
    "labelmap.dcm": (lambda path: seg(path, "LABELMAP", (TUMOUR, NODE & ~TUMOUR)), NODE & ~TUMOUR),
    "layers.seg.nrrd": (layered, NODE),
    "slicer_4.seg.nrrd": (lambda path: layered(path, ""), NODE),
}


@pytest.mark.parametrize("name", SEGMENTATIONS)
def test_each_segment_is_whole(tmp_path, name):
    write, node = SEGMENTATIONS[name]
    path, image = write(tmp_path / name), scan(tmp_path / "ct")
    for value, expected in ((1, TUMOUR), ("2", node), ("node, left", node), (NAMES, TUMOUR | node)):
        assert_array_equal(load_mask(path, image, value), expected)
    with pytest.raises(tk.InputError, match=r"2 segments.*--mask-value"):
        load_mask(path, image)
    with pytest.raises(tk.InputError, match="nothing called 3"):
        load_mask(path, image, "1,3")
    regions = load_regions(path, image)
    assert regions.names == dict(enumerate(NAMES, 1))
    for position, expected in enumerate((TUMOUR, node)):
        box, inside = regions.cut(position)
        assert inside.sum() == expected.sum()
        assert_array_equal(inside, expected[box])
    one_slice = load_image(tmp_path / "ct/4.dcm")
    assert_array_equal(open_labels(path, one_slice).read((slice(9, 21),)), 2 * node[4, 9:])
    finer = scan(tmp_path / "fine", 0.5, 48, start=-0.75)
    assert_array_equal(load_mask(path, finer, 1), TUMOUR.repeat(4, axis=0))


def test_the_liver_has_one_row_from_both_formats(data):
    folder = data / "ordinary/liver"
    rows = [tk.extract([folder / "ct"], masks=[folder / name]) for name in ("liver.dcm", "liver_seg.nrrd")]
    assert_array_equal(*rows)


def test_a_segmentation_with_no_positions_is_matched_pixel_for_pixel(tmp_path):
    path = seg(tmp_path / "a.dcm", segments=(TUMOUR[3:4], NODE[3:4]), placed=False)
    assert_array_equal(load_mask(path, load_image(VOLUME[0]), 2), NODE[3])
    with pytest.raises(tk.InputError, match="do not say where they lie"):
        load_mask(seg(path, placed=False), scan(tmp_path / "ct"), 1)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"kind": "HEIGHTMAP"}, "HEIGHTMAP"),
        ({"TotalPixelMatrixRows": 21}, "slide"),
        ({"ConcatenationUID": "1.2"}, "concatenation"),
        ({"NumberOfFrames": 3}, "each of its 3 frames"),
        ({"FrameOfReferenceUID": "1.7"}, "another scan"),
    ],
)
def test_a_segmentation_that_cannot_be_honoured_is_refused(tmp_path, tags, message):
    with pytest.raises(tk.InputError, match=message):
        load_mask(seg(tmp_path / "a.dcm", **tags), scan(tmp_path / "ct", FrameOfReferenceUID="1.5"), 1)


def test_a_segmentation_beside_the_slices_is_their_mask_and_no_image(tmp_path):
    image = scan(tmp_path / "ct")
    path = seg(tmp_path / "ct/a.dcm", segments=[TUMOUR])
    dicom(tmp_path / "ct/plan.dcm", SOPClassUID=uid.RTPlanStorage, Modality="RTPLAN")
    assert not is_image(str(path))
    assert load_image(tmp_path / "ct").shape == VOLUME.shape
    assert Companions("mask", str(tmp_path), True, [str(tmp_path / "ct")]).find(tmp_path / "ct") == (str(path), "")
    with pytest.raises(tk.InputError, match="give it as --mask"):
        load_image(path)
    (tmp_path / "alone").mkdir()
    path.rename(tmp_path / "alone/1-1.dcm")
    assert_array_equal(load_mask(tmp_path / "alone", image), TUMOUR)


def contours(path, depths, edit=None, **others):
    file = pydicom.dcmread(rtstruct(path, GTV=[(5, 5, 15, 15, depth) for depth in depths], **others))
    if edit:
        edit(file)
        file.save_as(path)
    return path


def undefined_lengths(file):
    for element in file.iterall():
        element.is_undefined_length = element.VR == "SQ"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "write",
    [
        lambda folder: seg(folder / "a.dcm"),
        lambda folder: seg(folder / "a.dcm", "FRACTIONAL"),
        lambda folder: layered(folder / "a.seg.nrrd"),
        lambda folder: contours(folder / "a.dcm", range(0, 20, 2)),
        lambda folder: contours(folder / "a.dcm", range(0, 20, 2), undefined_lengths),
    ],
)
def test_a_cut_file_is_refused_in_one_line(tmp_path, write):
    path, image = write(tmp_path), scan(tmp_path / "ct")
    whole = path.read_bytes()
    for length in range(5, len(whole) - 20, len(whole) // 40):
        path.write_bytes(whole[:length])
        with pytest.raises(tk.InputError, match=r"^the mask [^\n]+$"):
            load_mask(path, image, 1)


def slices_marked(path, image):
    mask = load_mask(path, image, "GTV")
    assert set(mask.sum(axis=(1, 2))) <= {0, 100}
    return np.flatnonzero(mask.any(axis=(1, 2))).tolist()


@pytest.mark.parametrize("start", [0, 0.3])
@pytest.mark.parametrize("depths", [(10, 15, 20), (5, 10, 15, 20, 35, 40, 45), (10, 15, 25, 30), (10, 20, 25)])
def test_contours_keep_their_volume_on_a_finer_grid(tmp_path, depths, start):
    expected = [depth + step for depth in depths for step in range(-2, 3)]
    assert slices_marked(contours(tmp_path / "a.dcm", depths), scan(tmp_path / "ct", 1, 50, start)) == expected


def list_twenty_slices(file):
    series = item(ContourImageSequence=[item() for _ in range(20)])
    study = item(RTReferencedSeriesSequence=[series])
    file.ReferencedFrameOfReferenceSequence = [item(RTReferencedStudySequence=[study])]


@pytest.mark.parametrize(
    ("depths", "more"),
    [
        ((4, 12, 20, 28), {}),
        ((4, 8), {}),
        ((4, 8, 14), {}),
        ((4, 6, 10, 12), {}),
        ((4, 8, 12, 16), {"Body": [(1, 1, 20, 20, 0), (1, 1, 20, 20, 2)]}),
        ((4, 8, 12, 16, 20, 24), {"edit": list_twenty_slices}),
    ],
)
def test_separate_planes_on_their_own_scan_stay_separate(tmp_path, depths, more):
    marked = slices_marked(contours(tmp_path / "a.dcm", depths, **more), scan(tmp_path / "ct", 2, 20))
    assert marked == [depth // 2 for depth in depths]


@pytest.mark.parametrize("other", [(7, 11, 15, 19), (7.5, 9.5, 11.5), (10.3,)])
def test_a_structure_of_another_scan_does_not_change_the_thickness(tmp_path, other):
    path = contours(tmp_path / "a.dcm", (6, 9, 12, 15), PET=[(1, 1, 4, 4, depth) for depth in other])
    assert slices_marked(path, scan(tmp_path / "ct", 1, 30)) == list(range(5, 17))


def drawn_on(folder, named=(), listed=()):
    """Return an edit by which the contours name some slices of a series, and the file lists some."""

    def references(numbers):
        slices = [pydicom.dcmread(folder / f"{number}.dcm") for number in numbers]
        return [item(ReferencedSOPInstanceUID=each.SOPInstanceUID) for each in slices]

    def edit(file):
        for contour, reference in zip(file.ROIContourSequence[0].ContourSequence, references(named), strict=False):
            contour.ContourImageSequence = [reference]
        if listed:
            series = item(SeriesInstanceUID="1.2.3", ContourImageSequence=references(listed))
            study = item(RTReferencedSeriesSequence=[series])
            file.ReferencedFrameOfReferenceSequence = [item(RTReferencedStudySequence=[study])]

    return edit


@pytest.mark.parametrize("how", ["named", "listed"])
def test_the_slices_that_contours_name_tell_their_own_scan_from_another(tmp_path, how):
    own, finer = scan(tmp_path / "ct", 3), scan(tmp_path / "fine", 1, 30, SeriesInstanceUID="1.2.4")
    apart = contours(tmp_path / "a.dcm", (6, 12, 18), drawn_on(tmp_path / "ct", **{how: (2, 4, 6)}))
    assert slices_marked(apart, own) == [2, 4, 6]
    adjacent = contours(tmp_path / "b.dcm", (6, 9), drawn_on(tmp_path / "ct", **{how: (2, 3)}))
    assert slices_marked(adjacent, finer) == list(range(5, 11))


@pytest.mark.parametrize(("listed", "expected"), [(range(12), [5, 6, 7, 8, 9, 10]), ((2, 3), [6, 9])])
def test_only_a_full_list_of_slices_shows_that_a_nifti_file_is_finer(tmp_path, listed, expected):
    scan(tmp_path / "ct", 3)
    image = load_image(nifti(tmp_path / "a.nii", np.zeros((36, 21, 23), np.uint8), (1, 1, 1), (-1, 0, 0)))
    assert (
        slices_marked(contours(tmp_path / "a.dcm", (6, 9), drawn_on(tmp_path / "ct", listed=listed)), image) == expected
    )


def test_each_thick_slice_takes_one_of_many_thin_planes(tmp_path):
    path = contours(tmp_path / "a.dcm", (np.arange(40, 101) / 5).tolist())
    assert slices_marked(path, scan(tmp_path / "ct", 5)) == [2, 3, 4]


def test_a_declared_slab_is_honoured(tmp_path):
    def slab(file):
        file.ROIContourSequence[0].ContourSequence[0].update(
            {"ContourSlabThickness": 3, "ContourOffsetVector": [0, 0, 2]}
        )

    def source(file):
        file.ROIContourSequence[0].SourcePixelPlanesCharacteristicsSequence = [item(SpacingBetweenSlices=3)]

    image = scan(tmp_path / "ct", 1)
    assert slices_marked(contours(tmp_path / "a.dcm", [4], slab), image) == [5, 6, 7]
    assert slices_marked(contours(tmp_path / "a.dcm", [4], source), image) == [3, 4, 5]


def test_holes_by_keyhole_and_by_xor(tmp_path):
    def keyhole(file):
        corners = [(5, 5), (15, 5), (15, 15), (5, 15), (5, 5), (8, 8), (8, 12), (12, 12), (12, 8), (8, 8)]
        file.ROIContourSequence[0].ContourSequence[0].ContourData = [
            v for x, y in corners for v in (x - 0.5, y - 0.5, 4)
        ]

    image = scan(tmp_path / "ct")
    expected = np.zeros(VOLUME.shape, bool)
    expected[2, 5:15, 5:15] = True
    expected[2, 8:12, 8:12] = False
    assert_array_equal(load_mask(contours(tmp_path / "a.dcm", [4], keyhole), image), expected)
    file = pydicom.dcmread(rtstruct(tmp_path / "a.dcm", GTV=[(8, 8, 12, 12, 4), (5, 5, 15, 15, 4), (9, 9, 11, 11, 4)]))
    for contour in file.ROIContourSequence[0].ContourSequence:
        contour.ContourGeometricType = "CLOSEDPLANAR_XOR"
    file.save_as(tmp_path / "a.dcm")
    expected[2, 9:11, 9:11] = True
    assert_array_equal(load_mask(tmp_path / "a.dcm", image), expected)


def test_contours_and_segments_are_laid_on_an_oblique_grid(tmp_path):
    image = load_image(nifti(tmp_path / "a.nii", np.zeros((40, 40, 23), np.uint8), (1, 1, 1), (0, 0.1, -12), turn=25))
    x, y, z = np.tensordot(np.array(image.grid.affine)[:3], [*np.indices(image.shape), np.ones(image.shape)], 1)
    expected = (abs(x - 9.5) < 5) & (abs(y - 9.5) < 5) & (abs(z - 8) < 5)
    cube = np.zeros(VOLUME.shape, bool)
    cube[2:7, 5:15, 5:15] = True
    for path in (contours(tmp_path / "a.dcm", range(4, 14, 2)), seg(tmp_path / "b.dcm", segments=[cube])):
        assert_array_equal(load_mask(path, image), expected)


def test_structures_of_another_frame_of_reference_are_refused(tmp_path):
    edit = lambda file: file.StructureSetROISequence[0].update({"ReferencedFrameOfReferenceUID": "1.7"})  # noqa: E731
    path = contours(tmp_path / "a.dcm", [4], edit)
    assert slices_marked(path, scan(tmp_path / "own", FrameOfReferenceUID="1.7")) == [2]
    for load in (load_mask, load_regions):
        with pytest.raises(tk.InputError, match=r"another scan.*1\.7.*1\.5"):
            load(path, scan(tmp_path / "other", FrameOfReferenceUID="1.5"))


def test_a_mask_that_is_mostly_outside_a_scan_is_refused(tmp_path):
    column = np.zeros(VOLUME.shape, bool)
    column[:9, 5:15, 5:15] = True
    late, early = scan(tmp_path / "late", start=14), scan(tmp_path / "early", start=4)
    paths = [nifti(tmp_path / "a.nii", column.view(np.uint8)), seg(tmp_path / "a.dcm", segments=[column])]
    for path in (*paths, contours(tmp_path / "b.dcm", range(0, 18, 2))):
        with pytest.raises(tk.InputError, match="78 % of what it marks lies outside"):
            load_mask(path, late)
        with pytest.raises(tk.InputError, match=r"mostly outside the scan: \w+ \(78 %\)"):
            load_regions(path, late)
        assert load_mask(path, early).sum() == load_regions(path, early).cut(0)[1].sum() == 700
        assert load_mask(path, load_image(tmp_path / "late/0.dcm")).sum() == 100


def test_a_region_that_is_mostly_outside_a_scan_is_left_out_and_named(tmp_path):
    long, short = np.zeros((2, *VOLUME.shape), bool)
    long[:9, :3, :3] = short[8:10, 5:15, 5:15] = True
    couch = [(0, 0, 3, 3, depth) for depth in range(0, 18, 2)]
    files = {
        "1": nifti(tmp_path / "a.nii", (long + 2 * short).astype(np.uint8)),
        "a connected part": nifti(tmp_path / "b.nii", (long | short).view(np.uint8)),
        "tumour": seg(tmp_path / "a.dcm", segments=[long, short]),
        "Couch": contours(tmp_path / "b.dcm", (16, 18), Couch=couch),
    }
    image = scan(tmp_path / "late", start=14)
    for name, path in files.items():
        regions = load_regions(path, image)
        assert [regions.cut(position)[1].sum() for position in range(len(regions))] == [200]
        assert regions.left_out == f"left out 1 of 2 regions; mostly outside the scan: {name} (78 %)"


def test_a_region_between_the_slices_of_a_coarser_grid_is_named(tmp_path):
    thin = np.zeros(VOLUME.shape, bool)
    thin[4, :3, :3] = True
    image = scan(tmp_path / "ct", 6, 4)
    labels = nifti(tmp_path / "a.nii", (thin + 2 * NODE).astype(np.uint8))
    for name, path in (("tumour", seg(tmp_path / "a.dcm", segments=[thin, NODE])), ("1", labels)):
        regions = load_regions(path, image)
        assert regions.numbers.tolist() == [2]
        assert regions.left_out == f"left out 1 of 2 regions; with no pixel in the image: {name}"


def test_segments_that_share_a_name_are_one_mask_and_two_regions(tmp_path):
    head = "NRRD0004\ntype: uchar\ndimension: 3\nspace: left-posterior-superior\nsizes: 23 21 12\nencoding: raw\n"
    head += "space directions: (1,0,0) (0,1,0) (0,0,2)\nspace origin: (0,0,0)\n"
    head += "".join(f"Segment{k}_Name:=Les\nSegment{k}_LabelValue:={k + 1}\n" for k in (0, 1))
    path, image = tmp_path / "a.seg.nrrd", scan(tmp_path / "ct")
    path.write_bytes(f"{head}\n".encode() + np.where(TUMOUR, 1, 2 * NODE).astype(np.uint8).tobytes())
    assert_array_equal(load_mask(path, image, "Les"), TUMOUR | NODE)
    regions = load_regions(path, image)
    assert (regions.numbers.tolist(), regions.names) == ([1, 2], {})


@pytest.mark.parametrize("dtype", [np.int16, np.uint8])
def test_labels_that_a_header_has_scaled_are_whole(tmp_path, dtype):
    labels = np.where(TUMOUR, 1, 2.0 * NODE)
    path, image = nifti(tmp_path / "a.nii", labels, dtype=dtype), scan(tmp_path / "ct")
    assert 1 not in nibabel.load(path).get_fdata()
    assert_array_equal(load_mask(path, image, 1), TUMOUR)
    assert_array_equal(load_mask(path, image), labels > 0)
    assert load_regions(path, image).numbers.tolist() == [1, 2]


def test_probabilities_are_inside_above_half():
    image = load_image(VOLUME[0])
    soft = ndimage.gaussian_filter(NODE[4] * 1.0, 2)
    for probabilities in (soft, soft.clip(0.01, 0.9).astype(np.float32)):
        assert_array_equal(load_mask(probabilities, image), soft > 0.5)
    assert_array_equal(load_mask(NODE[4] / 255, image), NODE[4])
    with pytest.raises(tk.InputError, match="none is above half"):
        load_mask(soft / 3, image)


def test_a_webp_tiff_is_exact_only_if_it_is_lossless(tmp_path):
    image, path = load_image(VOLUME[0]), tmp_path / "a.tif"
    white = np.dstack([NODE[4].view(np.uint8) * 255] * 3)
    tifffile.imwrite(path, white, compression="webp", compressionargs={"lossless": False, "level": 60})
    assert_array_equal(load_mask(path, image), NODE[4])
    with pytest.raises(tk.InputError, match="lossy WebP"):
        load_regions(path, image)
    tifffile.imwrite(path, white, compression="webp", compressionargs={"lossless": True})
    assert_array_equal(load_mask(path, image, 255), NODE[4])


def test_a_georeferenced_webp_mask_is_lossy_too(tmp_path):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}
    height, width = NODE[4].shape
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", width, height, 3, dtype="uint8", compress="webp", **place
    ) as file:
        file.write(np.stack([NODE[4].view(np.uint8) * 255] * 3))
    assert_array_equal(load_mask(tmp_path / "a.tif", load_image(VOLUME[0])), NODE[4])


LABELS = np.arange(23, dtype=np.uint8) // 6 * np.ones((21, 1), np.uint8)


@pytest.mark.parametrize("value", ["1,3", " 1, 3, 9", [1, 3], ("1", 3.0), np.array([1, 3]), range(1, 4, 2)])
def test_a_mask_value_may_be_a_list(value):
    expected = tk.extract([VOLUME[0]], "glcm", masks=[LABELS % 2 == 1])
    assert_array_equal(tk.extract([VOLUME[0]], "glcm", masks=[LABELS], mask_value=value), expected)


@pytest.mark.parametrize("value", [[], [[1]], {"a": 1}])
def test_an_unusable_mask_value_is_refused(value):
    with pytest.raises(tk.InputError, match="a list of them"):
        tk.extract([VOLUME[0]], "glcm", masks=[LABELS], mask_value=value)


def test_repeats_of_the_mask_value_are_joined(cli):
    tifffile.imwrite("a.tif", VOLUME[0])
    tifffile.imwrite("m.tif", LABELS)
    for first, wanted in (("1", [1, 3]), ("1,2", [1, 2, 3])):
        repeats = ["--mask-value", first, "--mask-value", 3]
        assert cli("extract", "a.tif", "--mask", "m.tif", *repeats, "--features", "statistics", "-o", "a.csv")[0] == 0
        assert pd.read_csv("a.csv").statistics_pixel_count.tolist() == [np.isin(LABELS, wanted).sum()]


def test_a_white_mask_of_16_bits_has_a_region_for_each_part():
    regions = load_regions((LABELS % 2).astype(np.uint16) * 65535, load_image(VOLUME[0]))
    assert regions.boxes[:, 1].tolist() == [[6, 12], [18, 23]]


def test_a_list_serves_in_a_manifest_and_in_a_saved_model(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0])
    tifffile.imwrite(tmp_path / "m.tif", LABELS)
    cells = {"path": str(tmp_path / "a.tif"), "mask": str(tmp_path / "m.tif"), "mask_value": ["1,3", [1, 3]]}
    pd.DataFrame(cells).to_csv(tmp_path / "a.csv", index=False)
    expected = tk.extract([VOLUME[0]] * 2, "glcm", masks=[LABELS % 2 == 1] * 2)
    arrays = cells | {"mask_value": [np.array([1, 3]), np.array(["1", "3"], object)]}
    for manifest in (tmp_path / "a.csv", pd.DataFrame(cells), pd.DataFrame(arrays)):
        assert_array_equal(tk.extract(manifest, "glcm")[expected.columns], expected)
    images, masks = list(VOLUME), [LABELS] * 12
    model = tk.TextureClassifier("glcm", mask_value=[1, 3]).fit(images, [0, 1] * 6, masks=masks)
    model.save(tmp_path / "a.model")
    loaded = tk.load_model(tmp_path / "a.model")
    chosen = model.predict_proba(images, masks=[LABELS % 2] * 12)
    assert_array_equal(loaded.predict_proba(images, masks=masks), chosen)
