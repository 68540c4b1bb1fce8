"""Finding images, and what their folders and manifests say about them. No file is decoded here."""

import os
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from texturekit import InputError
from texturekit.dataset.columns import Wanted
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import load_samples
from texturekit.dataset.running.runner import Runner
from texturekit.features.request import Request

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX files")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(names):
    for name in names.split():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def write_slices(folder, numbers):
    Path(folder).mkdir(parents=True)
    for number in numbers:
        tifffile.imwrite(f"{folder}/z{number}.tif", np.zeros((4, 4), np.uint8))


def facts(sources, *fields):
    return [" ".join(str(getattr(source, field)).replace(os.sep, "/") or "-" for field in fields) for source in sources]


def load(inputs, volume=False, **options):
    return load_dataset(inputs, request=Request.of(volume=volume), expand=True, **options)


def manifest(text, **options):
    Path("m.csv").write_text(text)
    return load(["m.csv"], **options)


def test_subfolders_are_groups_and_one_name_is_one_group():
    touch("d/a/s1/1.png d/a/s1/deep/2.png d/a/s2/1.png d/a/loose.png d/b/s1/1.png d/b/s3/1.png")
    sources = load(["d"])
    assert facts(sources, "label", "group") == ["a a/loose.png", "a s1", "a s1", "a s2", "b s1", "b s3"]
    assert (sources.inferred["groups"], len(sources)) == ("subfolders", 6)
    ungrouped = load(["d"], group_by="none")
    assert not any(source.group for source in ungrouped)


def test_one_subfolder_in_half_the_classes_makes_no_groups():
    touch("d/a/s1/1.png d/a/s2/1.png d/b/s1/1.png d/b/notes/n.txt")
    assert not load(["d"], task="classes")["group"]


def test_a_pattern_sees_the_path_below_the_data_folder():
    touch("slide9/a/slide1_x.png slide9/b/slide2_y.png")
    assert facts(load(["slide9"], group_by=r"slide(\d)"), "name", "group") == [
        "a/slide1_x.png 1",
        "b/slide2_y.png 2",
    ]
    with pytest.raises(InputError, match=r"does not match b/slide2_y\.png"):
        load(["slide9"], group_by="_x")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train/a test/a test/b", ["a test", "b test", "a train"]),
        ("Train/a Validation/a", ["a train", "a test"]),
        ("train/a valid/a test/a", ["a test", "a train", "a validation"]),
        ("train/a val/a test", ["- -", "a train", "a test"]),  # an unlabelled test side cannot be scored
        ("train/good test/good test/crack ground_truth/crack", ["crack test", "good test", "good train"]),
        ("train/a test/a figures", ["- -", "a test", "a train"]),
        ("bus train test", ["bus -", "test -", "train -"]),
        ("bus/x train/x", ["bus -", "train -"]),
    ],
)
def test_train_beside_test_is_a_fixed_split(names, expected):
    touch(" ".join(f"d/{name}/1.png" for name in names.split()))
    sources = load(["d"])
    assert facts(sources, "label", "split") == expected
    assert sources.has("split") == any(fact.endswith(" test") for fact in expected)


def test_an_unused_validation_side_is_named_and_a_half_filled_group_column_refused(caplog):
    assert len(manifest("path,label,split\na,x,train\nb,x,val\nc,x,test", task="classes")) == 2
    assert "left out 1 for validation, beside a test side: b" in caplog.text
    with pytest.raises(InputError, match="row 3, column 'group' is empty"):
        manifest("path,label,group\na,x,g\nb,y,", task="classes")


def test_groups_inside_a_fixed_split():
    touch("d/train/a/s1/1.png d/train/a/s2/1.png d/test/a/s3/1.png")
    assert facts(load(["d"]), "split", "label", "group") == ["test a s3", "train a s1", "train a s2"]


def test_only_a_class_that_is_learnt_must_have_an_image_that_can_be_measured():
    touch("d/train/a/1.png d/train/b/1.png d/train/b/2.png d/test/c/1.png")
    for seed, path in enumerate(["d/train/a/1.png", "d/train/b/1.png"]):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16), np.uint8)).save(path)
    skipping = Runner(on_failure=lambda path, reason: None)
    assert len(load_samples("d", features="glcm", runner=skipping)) == 2
    Path("d/train/b/1.png").replace("d/train/a/2.png")
    with pytest.raises(InputError, match=r"train.b.2.png holds no"):
        load_samples("d", features="glcm", runner=skipping)


def test_a_class_folder_with_no_usable_image_is_an_error():
    touch("d/a/1.png d/b/1.png d/c/1.txt")
    with pytest.raises(InputError, match=r"class folder d.c holds no usable image"):
        load(["d"], task="classes")


def test_a_folder_of_masks_inside_the_data_is_no_class():
    touch("d/a/1.png d/b/2.png d/marks/1.png d/marks/2_mask.tif")
    sources = load(["d"], masks="d/marks", task="classes")
    assert facts(sources, "image", "mask") == ["d/a/1.png d/marks/1.png", "d/b/2.png d/marks/2_mask.tif"]


@pytest.mark.parametrize(
    "inputs", [["d"], ["d/cells.ome.tif", "d/cells_labels.tif", "d/img_0.tif", "d/img_0_masks.tif"]]
)
def test_masks_beside_their_images_are_paired_and_never_measured(inputs):
    touch("d/img_0.tif d/img_0_masks.tif d/img_0_seg.npy d/cells.ome.tif d/cells_labels.tif")
    pairs = facts(load(inputs, regions="d"), "image", "regions")
    assert pairs == ["d/cells.ome.tif d/cells_labels.tif", "d/img_0.tif d/img_0_masks.tif"]
    assert facts(load(inputs), "image") == ["d/cells.ome.tif", "d/img_0.tif"]


def test_masks_beside_a_folder_of_images_are_paired_and_no_group():
    touch("d/a/images/1.png d/a/masks/1.png d/b/images/1.png d/b/masks/1.png")
    assert facts(load(["d"]), "name", "group") == ["a/images/1.png -", "b/images/1.png -"]
    assert facts(load(["d"], masks="d"), "mask") == ["d/a/masks/1.png", "d/b/masks/1.png"]


@pytest.mark.parametrize("structures", ["d/p1/RS.7.dcm", "d/RS.7.dcm"])
def test_a_structure_set_is_the_mask_of_the_slices_beside_it(structures):
    Path("d/p1").mkdir(parents=True)
    for name in ("d/p1/1.dcm", "d/p1/2.dcm", structures):
        dataset = pydicom.Dataset()
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        dataset.SOPInstanceUID = dataset.SeriesInstanceUID = "1.2"
        if name == structures:
            dataset.SOPClassUID, dataset.Modality = pydicom.uid.RTStructureSetStorage, "RTSTRUCT"
        else:
            dataset.SOPClassUID, dataset.Modality, dataset.Rows = pydicom.uid.CTImageStorage, "CT", 4
        dataset.save_as(name, enforce_file_format=True)
    assert facts(load(["d"], masks="d", volume=True), "image", "mask") == [f"d/p1 {structures}"]
    assert facts(load(["d"]), "image") == ["d/p1/1.dcm", "d/p1/2.dcm"]


def test_two_images_of_one_name_are_not_each_others_masks():
    touch("d/1.jpg d/1.png")
    with pytest.raises(InputError, match="its name must end in _mask"):
        load(["d"], masks="d")
    assert facts(load(["d/1.jpg"], masks="d"), "mask") == ["d/1.png"]


def test_a_name_that_only_looks_like_a_mask_is_an_image():
    touch("d/face_mask.png d/wine_label.jpg")
    assert len(load(["d"])) == 2


def test_masks_and_regions_from_one_folder_go_by_their_suffix():
    touch("d/1.png d/1_mask.png d/1_labels.png")
    assert facts(load(["d"], masks="d", regions="d"), "mask", "regions") == ["d/1_mask.png d/1_labels.png"]


def test_polygons_are_companions_and_sidecars_are_nothing(caplog):
    touch("d/a.tif d/a.tif.aux.xml d/a.tif.msk d/a.tif.ovr d/a.tfw d/a.geojson d/b.tif d/b.shp d/b.dbf d/b.shx")
    assert facts(load(["d"], regions="d"), "image", "regions") == ["d/a.tif d/a.geojson", "d/b.tif d/b.shp"]
    assert not caplog.text


def test_each_format_is_found_once():
    touch("d/a.nrrd d/b.mha d/c.gif d/d.pgm d/e.ppm d/f.npy d/g.lsm d/h.qptiff d/i.vrt d/j.mhd d/j.raw d/k.hdr d/k.img")
    assert [Path(source.image).stem for source in load(["d"])] == list("abcdefghijk")


def test_an_image_with_no_mask_fails_alone():
    touch("d/1.png d/2.png d/3.png m/1.png m/3.png m/3.tif")
    faults = [source.fault for source in load(["d"], masks="m")]
    assert faults[0] == "" and faults[1].endswith("holds none") and faults[2].endswith("holds 3.png, 3.tif")


def test_a_folder_of_slices_is_one_volume_and_no_group():
    for folder in ("d/a/p1.v2", "d/a/p2", "d/b/p3", "d/b/p4", "m/p3"):
        write_slices(folder, [1, 2, 10])
    touch("m/p1.v2.nii.gz m/p2_mask.nii m/p4.nrrd")
    sources = load(["d"], masks="m", volume=True)
    assert facts(sources, "image", "label", "group", "mask") == [
        "d/a/p1.v2 a - m/p1.v2.nii.gz",
        "d/a/p2 a - m/p2_mask.nii",
        "d/b/p3 b - m/p3",
        "d/b/p4 b - m/p4.nrrd",
    ]
    assert [Path(path).stem for path in next(iter(sources)).slices] == ["z1", "z2", "z10"]
    assert facts(load(["d/b/p3"], masks="m/p3", volume=True), "image", "label", "mask") == ["d/b/p3 - m/p3"]


def test_the_volumes_of_one_patient_are_a_group():
    for folder in ("a/p1/t1", "a/p1/t2", "a/p2/t1", "b/p3", "b/p4/t1"):
        write_slices(f"d/{folder}", [1, 2])
    assert facts(load(["d"], volume=True), "group") == ["p1", "p1", "p2", "p3", "p4"]


@posix
def test_entries_that_cannot_be_opened_are_named_and_the_rest_go_on(monkeypatch):
    touch("d/a/1.png d/a/locked/2.png d/b/1.png")
    os.mkfifo("d/a/pipe.png")
    os.symlink("loop", "d/a/loop")
    os.symlink("gone.png", "d/b/link.png")
    os.symlink("..", "d/b/up")
    scandir = os.scandir

    def refusing(path):  # a mode would not stop root
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert facts(load(["d"]), "name", "fault") == [
        "a/1.png -",
        "a/locked permission denied",
        "a/loop too many levels of symbolic links",
        "a/pipe.png it is a pipe or a device, not a file",
        "b/1.png -",
        "b/link.png no such file or directory",
    ]
    assert "pipe" in next(iter(manifest("path\nd/a/pipe.png"))).fault
    assert "pipe" in next(iter(load(["d/a/pipe.png"]))).fault


def test_a_manifests_other_columns_stay_text():
    touch("1.png 2.png r.png")
    sources = manifest(
        "Patient;File;Mask;Mask value;regions;split;dose\n"
        "007;1.png;r.png;2.0;;Train;1,50\nNA;2.png;r.png;GTV-1;r.png;val;"
    )
    assert facts(sources, "mask_value", "regions", "split") == ["2 None train", "GTV-1 r.png test"]
    assert list(sources.notes) == ["mask_value", "Patient", "dose"]
    assert [list(source.notes.values()) for source in sources] == [["2.0", "007", "1,50"], ["GTV-1", "NA", ""]]


def test_split_words_that_make_no_split_are_listed_or_else_a_note():
    assert [source.notes for source in manifest("path,split\na,1\nb,2")] == [{"split": "1"}, {"split": "2"}]
    for words in (["1", "2", "1"], ["train", "test", "tset"], ["train", "dev", "test"]):
        rows = "".join(f"\n{row},x,{word}" for row, word in enumerate(words))
        with pytest.raises(InputError, match=", ".join(map(repr, sorted(set(words))))):
            manifest(f"path,label,split{rows}", task="classes")


def test_a_manifests_paths_may_lack_their_endings():
    touch("p/a.png p/a.txt p/b.v2.nii.gz p/c.png p/c.jpg p/a_mask.tif")
    found = list(manifest("path,mask\np/a,p/a_mask\np\\b.v2,\np/c,\np/d,"))
    assert facts(found[:2], "image", "mask", "fault") == ["p/a.png p/a_mask.tif -", "p/b.v2.nii.gz None -"]
    assert facts(found[2:], "fault") == ["it could mean c.jpg, c.png; give its ending", "no such file or directory"]


def test_one_pair_twice_must_say_which_value_it_means():
    with pytest.raises(InputError, match=r"rows 2 and 4 .* mask_value"):
        manifest("Image,Mask,Label\na.png,m.png,1\nb.png,m.png,1\n./a.png,m.png,2")
    assert facts(manifest("Image,Mask,mask_value\na.png,m.png,1\na.png,m.png,2"), "mask_value") == ["1", "2"]


def test_a_feature_tables_groups_and_sides():
    Path("t.csv").write_text("path,group,split,x\ns1_a,g,train,1\ns2_a,h,test,2")
    tables = [load(["t.csv"], wanted=Wanted(), group_by=by) for by in (None, "none", r"s\d")]
    assert [table["group"] for table in tables] == [["g", "h"], [], ["s1", "s2"]]
    assert tables[0]["split"] == ["train", "test"] and [column.name for column in tables[0].columns] == ["x"]
