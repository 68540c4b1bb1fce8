"""Claiming and replacing outputs."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from texturekit import InputError
from texturekit.io.atomic import SOFTWARE, replacing
from texturekit.io.outputs import claim_folder, claim_output

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX files")
PIXELS = np.zeros((4, 4), np.uint8)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, inputs=(), **options):
    with claim_output(path, (), inputs, **options), replacing(path) as draft:
        draft.write_text("new")


def write_vrt(path, source):
    Path(path).write_text(
        '<VRTDataset rasterXSize="4" rasterYSize="4"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename><SourceBand>1</SourceBand>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )


@posix
@pytest.mark.parametrize(
    ("output", "given"),
    [
        ("d/a/x.tif", "d/a/../a/x.tif"),
        ("link.tif", "d/a/x.tif"),
        ("d/a/x.tif", "link.tif"),
        ("d/a/x.tif", "d"),
        ("d/a/x_mask.tif", "d"),
        ("d/a/x.tif.aux.xml", "d/a/x.tif"),
        ("d/a/x.tif.aux.xml", "d"),
        ("d/a/x.tif", "inner.vrt"),
        ("d/a/x.tif", "mosaics/outer.vrt"),
        ("d/a/x.tif", "mosaics"),
        ("d/a/x.tif", "m.csv"),
        ("d/a/x_mask.tif", "m.csv"),
        ("m.csv", "m.csv"),
        ("volume.raw", "volume.mhd"),
        ("grid.csv", "mosaics"),
        ("d/fields.dbf", "d"),
    ],
)
def test_no_output_replaces_a_file_that_the_job_reads(output, given):
    Path("d/a").mkdir(parents=True)
    Path("mosaics").mkdir()
    tifffile.imwrite("d/a/x.tif", PIXELS)
    tifffile.imwrite("d/a/x_mask.tif", PIXELS)
    Path("d/a/x.tif.aux.xml").write_text("<PAMDataset/>")
    Path("d/fields.shp").touch()
    Path("d/fields.dbf").touch()
    os.symlink("d/a/x.tif", "link.tif")
    write_vrt("inner.vrt", "d/a/x.tif")
    write_vrt("mosaics/outer.vrt", "../inner.vrt")
    Path("grid.csv").write_text("x,y,z\n" + "".join(f"{x},{y},1\n" for y in range(4) for x in range(4)))
    write_vrt("mosaics/grid.vrt", "../grid.csv")
    Path("m.csv").write_text("path,mask\ninner.vrt,d/a/x_mask")
    Path("volume.mhd").write_text("NDims = 2\nDimSize = 4 4\nElementType = MET_UCHAR\nElementDataFile = volume.raw\n")
    Path("volume.raw").write_bytes(bytes(16))
    earlier = Path(output).read_bytes()
    with pytest.raises(InputError, match="also an input"):
        write(output, [None, given])
    assert Path(output).read_bytes() == earlier


def test_no_output_replaces_another_part_of_an_ome_tiff(cli):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in (0, 1)
    )
    sizes = 'DimensionOrder="XYCZT" Type="uint8" SizeX="32" SizeY="32" SizeC="2" SizeZ="1" SizeT="1"'
    for c in (0, 1):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        pixels = np.random.default_rng(c).integers(0, 255, (32, 32), np.uint8)
        tifffile.imwrite(f"c{c}.ome.tif", pixels, description=xml, metadata=None)
    before = Path("c1.ome.tif").read_bytes()
    assert cli("map", "c0.ome.tif", "-o", "c1.ome.tif", "--features", "contrast")[0] == 2
    assert Path("c1.ome.tif").read_bytes() == before
    assert "contrast@band=2" in cli("map", "c0.ome.tif", "-o", "maps.tif", "--features", "contrast")[1]


def test_a_file_in_an_input_folder_that_is_not_read_can_be_replaced():
    Path("d").mkdir()
    tifffile.imwrite("d/x.tif", PIXELS)
    for _ in range(2):
        write("d/t.csv", ["d", "missing"])
    assert sorted(os.listdir("d")) == ["t.csv", "x.tif"]


@pytest.mark.parametrize("name", ["out/overlay.png", "out/confidence.tif"])
@pytest.mark.parametrize("software", [SOFTWARE, "GIMP", None])
def test_only_our_own_output_is_replaced_unasked(name, software):
    Path("out").mkdir()
    if software is None:
        Path(name).write_text("not an image")
    elif name.endswith("tif"):
        tifffile.imwrite(name, PIXELS, software=software)
    else:
        tags = PngImagePlugin.PngInfo()
        tags.add_text("Software", software)
        Image.fromarray(PIXELS).save(name, pnginfo=tags)
    for claim in (claim_output(name, named=False), claim_folder("out", [Path(name).name, "new/x.png"])):
        if software == SOFTWARE:
            with claim:
                assert any(entry.endswith(".lock") for entry in os.listdir("out"))
        else:
            with pytest.raises(InputError, match="not texturekit's own"), claim:
                pass
    assert Path("out/new").is_dir() == (software == SOFTWARE)


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o200])
def test_an_output_keeps_its_mode_and_its_draft_is_private(mode):
    Path("t.csv").touch()
    os.chmod("t.csv", mode)
    with replacing("t.csv") as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    assert stat.S_IMODE(os.stat("t.csv").st_mode) == mode


@posix
@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("read_only", "it is read-only"),
        ("loop", "leads back to itself"),
        ("pipe", "pipe or a device"),
        ("dangling", "nowhere does not exist"),
        ("new/", "is a folder"),
        ("x" * 300, "too long"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_at_once(output, message):
    Path("read_only").touch(0o400)
    os.symlink("loop", "loop")
    os.symlink("nowhere/t.csv", "dangling")
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=message), claim_output(output):
        pytest.fail("the work began")


def test_an_output_that_excel_holds_is_refused_at_once(monkeypatch):
    def as_windows_does(path, flags):
        raise PermissionError(13, "Permission denied", path)

    Path("t.csv").touch()
    monkeypatch.setattr(os, "open", as_windows_does)
    with pytest.raises(InputError, match="another program has it open"), claim_output("t.csv"):
        pytest.fail("the work began")


@posix
def test_a_link_is_written_through_and_the_longest_name_works():
    os.symlink("real.csv", "link.csv")
    for name in ("link.csv", "x" * 255):
        write(name)
    assert Path("link.csv").is_symlink() and Path("real.csv").read_text() == "new" and len(os.listdir()) == 3


@posix
def test_a_second_writer_is_refused_until_the_first_dies():
    script = (
        "from texturekit.io.outputs import claim_output; from texturekit.io.atomic import replacing\n"
        "with claim_output('t.csv'), replacing('t.csv') as draft: draft.touch(); print(draft, flush=True); input()"
    )
    os.symlink("t.csv", "link.csv")
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        draft = Path(first.stdout.readline().decode().strip())
        for name in ("t.csv", "link.csv", "t.csv"):
            with pytest.raises(InputError, match="another command is writing"):
                write(name)
        assert draft.exists()
        first.kill()
    write("t.csv")
    assert sorted(os.listdir()) == ["link.csv", "t.csv"]
