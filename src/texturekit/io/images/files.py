"""Files on disk: their endings, opening them without hanging, their sidecars, and runs of numbered slices."""

import os
import re
import stat
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from texturekit._core.errors import InputError
from texturekit.io.images.failures import decoding, failure_reason

BITMAP_ENDINGS = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".gif", ".pgm", ".ppm", ".pbm", ".pnm")
TIFF_ENDINGS = (".tif", ".tiff", ".btf", ".svs", ".lsm", ".qptiff", ".ndpi", ".scn", ".bif")
HEIF_ENDINGS = (".heic", ".heif", ".hif", ".avif")
MICROSCOPY_ENDINGS = (".czi", ".nd2", ".zarr")
ND2_SIGNATURE = b"\xda\xce\xbe\x0a"
ENVI_ENDINGS = (".bsq", ".bil", ".bip")
GDAL_ENDINGS = (".jp2", ".vrt", ".img")
DICOM_ENDINGS = (".dcm", ".dicom", ".ima", ".dcm.gz", ".dicom.gz", ".ima.gz")
NIFTI_ENDINGS = (".nii", ".nii.gz")
ITK_ENDINGS = (".nrrd", ".nhdr", ".mha", ".mhd")
IMAGE_ENDINGS = (
    *(*BITMAP_ENDINGS, *TIFF_ENDINGS, *GDAL_ENDINGS, *DICOM_ENDINGS, *NIFTI_ENDINGS, *ITK_ENDINGS),
    *(*HEIF_ENDINGS, *MICROSCOPY_ENDINGS, *ENVI_ENDINGS),
    *(".img.gz", ".npy"),
)
POLYGON_ENDINGS = (".geojson", ".json", ".gpkg", ".shp")
_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
SIDECAR_ENDINGS = (
    *(".aux.xml", ".msk", ".ovr", ".wld", ".tfw", ".tifw", ".tiffw", ".pgw", ".pngw", ".jgw", ".jpgw", ".jpegw"),
    *(".bpw", ".bmpw", ".gfw", ".gifw", ".j2w", ".hdr", ".hdr.gz", ".raw", ".raw.gz", ".zraw", ".ige", ".rrd"),
    *(*_SHAPEFILE_PARTS, ".qix", ".qmd", ".sbn", ".sbx"),
)

GZIP_SIGNATURE = b"\x1f\x8b"
HEAD_BYTES = 1024  # as much as GDAL looks at to tell a file's format
# Without O_NONBLOCK, opening a FIFO waits for a writer. Windows has no FIFOs, but needs O_BINARY.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")
_BARE_PIXEL_ENDINGS = (*ENVI_ENDINGS, ".img", ".dat", ".raw", "")
_SLICE_WORD = re.compile(r"((?<![a-z])z|slice|sec(tion)?|plane)[ _-]?$", re.IGNORECASE)


def file_head(path: str, size: int = HEAD_BYTES) -> bytes:
    """Return the start of an ordinary file. A FIFO or a device, whose reading may never end, is refused."""
    if "\0" in path:
        raise InputError("no file can have this name")
    try:
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            mode = os.fstat(descriptor).st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise InputError("it is a pipe or a device, not an ordinary file")
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise InputError(failure_reason(error)) from error


def file_bytes(path: str) -> bytes:
    """Return the whole of an ordinary file."""
    file_head(path, 0)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def is_zarr(path: str | os.PathLike[str]) -> bool:
    """Return whether a path is a Zarr: a folder that holds one image."""
    if not os.path.isdir(path):
        return False
    is_named = os.path.normpath(path).lower().endswith(".zarr")
    return is_named or any(os.path.lexists(os.path.join(path, name)) for name in _ZARR_METADATA)


def is_folder(path: str | os.PathLike[str]) -> bool:
    """Return whether a path is a folder to look into for images, which a Zarr is not."""
    return os.path.isdir(path) and not is_zarr(path)


def envi_header(path: str) -> str | None:
    """Return the header that describes a file of bare pixels: ENVI's, or ESRI's for a .bil, .bip or .bsq."""
    stem, ending = os.path.splitext(path)
    if ending.lower() not in _BARE_PIXEL_ENDINGS:
        return None
    for header in (f"{path}.hdr", f"{path}.HDR", f"{stem}.hdr", f"{stem}.HDR"):
        with suppress(InputError):
            if os.path.isfile(header) and (ending.lower() in ENVI_ENDINGS or file_head(header).startswith(b"ENVI")):
                return header
    return None


def has_dicom_signature(head: bytes) -> bool:
    """Return whether a file starts as DICOM does, gzipped or not."""
    if head.startswith(GZIP_SIGNATURE):
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=zlib.MAX_WBITS + 16).decompress(head, 132)  # + 16 for gzip's header
    return head[128:132] == b"DICM"


def starts_like_bare_dicom(head: bytes) -> bool:
    """Return whether it is an old DICOM file. Those have no preamble, and start with an element of group 2 or 8."""
    return head[:2] in (b"\x02\x00", b"\x08\x00") and head[3:4] == b"\x00"


def holds_dicom(path: str) -> bool:
    """Return whether a file is DICOM, by its name or else by its content.

    Scanners often leave the ending off, or name a file by its dotted identifier.
    """
    name = os.path.basename(path).lower()
    if name.endswith(IMAGE_ENDINGS):
        return name.endswith(DICOM_ENDINGS)
    has_ending = bool(os.path.splitext(name.removesuffix(".gz"))[1].strip(".0123456789"))
    if has_ending or name == "dicomdir":
        return False
    try:
        head = file_head(path)
    except InputError:
        return False
    return has_dicom_signature(head) or (starts_like_bare_dicom(head) and not envi_header(path))


def gdal_sidecars(path: str) -> list[str]:
    """Return the files beside an image from which GDAL takes its place, nodata or band names."""
    stem, _, ending = path.rpartition(".")
    return [stem + tail for tail in _sidecar_tails(ending) if os.access(stem + tail, os.F_OK)]


@lru_cache
def _sidecar_tails(ending: str) -> list[str]:
    """Return what may follow the stem: a.png may have a.png.aux.xml, a.png.msk, a.pgw, a.pngw or a.wld."""
    world = [f".{ending[:1]}{ending[-1:]}w".lower(), f".{ending}w".lower(), ".wld"]
    if not ending.islower():
        world += [tail.upper() for tail in world]
    return [f".{ending}.aux.xml", f".{ending}.msk", *world]


def paired_header(path: str) -> str | None:
    """Return the .hdr of an .img, in Analyze, NIfTI or ENVI. A .hdr is its own."""
    match = re.fullmatch(r"(.*)\.(?:img|hdr)(\.gz)?", path, re.IGNORECASE | re.DOTALL)
    if match is None:
        return None
    candidates = [f"{match[1]}.hdr{match[2] or ''}", f"{match[1]}.HDR", f"{path}.hdr"]
    return next(filter(os.path.exists, candidates), None)


def files_read(path: str | os.PathLike[str]) -> list[str]:
    """Return every file whose content decides what is read from `path`, which comes first.

    Those are sidecars, a VRT's sources, a header's data file, the parts of a shapefile or an OME-TIFF, the slices in
    a folder, and the chunks of a Zarr.
    """
    found = [os.fspath(path)]
    seen = set(found)
    if is_zarr(path):
        return found + _files_below(found[0])
    for name in found:  # it grows, as a VRT's sources have sidecars and sources of their own
        with suppress(InputError, OSError):  # reading the file will say what is wrong with it
            for other in map(os.path.normpath, _companions(name, is_first=len(found) == 1)):
                if other not in seen:
                    seen.add(other)
                    found.append(other)
    return found


def _companions(path: str, is_first: bool) -> list[str]:
    lower = path.lower()
    if is_first and lower.endswith((".ome.tif", ".ome.tiff", ".ome.btf")):  # each part lists all the others
        return [*gdal_sidecars(path), *_ome_parts(path)]
    if lower.endswith(BITMAP_ENDINGS + TIFF_ENDINGS):
        return gdal_sidecars(path)
    if is_first and os.path.isdir(path):
        return sorted(entry.path for entry in os.scandir(path) if entry.is_file())
    if lower.endswith(".shp"):
        endings = _SHAPEFILE_PARTS + tuple(map(str.upper, _SHAPEFILE_PARTS))
        return [path[:-4] + ending for ending in endings if os.path.exists(path[:-4] + ending)]
    if lower.endswith(ITK_ENDINGS):
        return _detached_data(path)
    if lower.endswith((".hdr", ".hdr.gz")):
        data = re.sub(r"\.hdr(?=(\.gz)?$)", ".img", re.sub(r"\.HDR$", ".IMG", path))
        return [data] if os.path.exists(data) else []
    if lower.endswith((*GDAL_ENDINGS, ".img.gz")):
        header = paired_header(path)
        sources = vrt_sources(path) if is_vrt(file_head(path)) else []
        return [*gdal_sidecars(path), *([header] if header else []), *sources]
    header = envi_header(path)
    return [*gdal_sidecars(path), header] if header else []


def _files_below(folder: str) -> list[str]:
    """Return every file below a folder. Links are followed, but to each folder only once."""
    found = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if os.path.realpath(os.path.join(parent, name)) not in visited)
        found += [os.path.join(parent, name) for name in sorted(names)]
    return found


def _ome_parts(path: str) -> list[str]:
    """Return the files over which an OME-TIFF spreads its planes."""
    from xml.etree import ElementTree

    import tifffile

    file_head(path, 0)  # refuses a pipe
    with decoding(), tifffile.TiffFile(path) as tiff:
        planes = ElementTree.fromstring(tiff.ome_metadata or "<OME/>").iterfind(".//{*}UUID")
    names = dict.fromkeys(plane.get("FileName", "") for plane in planes)
    return list(filter(os.path.isfile, (os.path.join(os.path.dirname(path), name) for name in names)))


def _detached_data(path: str) -> list[str]:
    """Return the data file that a NRRD or MetaImage header names."""
    header = file_head(path, 2**16).split(b"\n\n")[0]
    match = re.search(rb"^(?:data ?file *:|ElementDataFile *=) *(.*?)\s*$", header, re.MULTILINE)
    if match is None:
        return []
    data = os.path.join(os.path.dirname(path), os.fsdecode(match[1]))
    return [data] if os.path.exists(data) else []


def is_vrt(head: bytes) -> bool:
    return b"<VRTDataset" in head.partition(b"\0")[0]


def vrt_sources(path: str) -> list[str]:
    """Return the files, or addresses, from which a VRT takes pixels."""
    from xml.etree import ElementTree

    with decoding():
        root = ElementTree.fromstring(file_bytes(path))
    folder = os.path.dirname(os.path.realpath(path))
    sources = []
    for element in root.iter():
        # GDAL takes no notice of case, nor of whether a value is an element or an attribute.
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        values = {element.tag.lower().rpartition("}")[2]: element.text or "", **attributes}
        for key in ("sourcefilename", "sourcedataset"):
            if key in values:
                name = values[key].strip()
                layer = re.match(r'(?:NETCDF|HDF5|GPKG):"?(.+?)"?:[^:]*$', name)  # one layer of a file
                name = layer[1] if layer else name
                relative = attributes.get("relativetovrt", "0") != "0" and "://" not in name
                sources.append(os.path.join(folder, name) if relative else name)
    return sources


def check_ordinary(path: str) -> None:
    """Refuse a file that would lead a library to wait on a pipe."""
    for name in files_read(path)[1:]:
        if os.path.exists(name) and not os.path.isfile(name):
            raise InputError(f"it needs {name}, which is not an ordinary file")


@contextmanager
def unicode_name(path: str) -> Iterator[str]:
    """Return an absolute name for a file that GDAL and ITK accept.

    They take only UTF-8, so a Latin-1 name gets a link.
    """
    path = os.path.abspath(path)
    if _readable(path) == path:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in files_read(path):
            with suppress(FileExistsError):
                os.symlink(name, os.path.join(folder, _readable(os.path.basename(name))))
        yield os.path.join(folder, _readable(os.path.basename(path)))


def _readable(name: str) -> str:
    return name.encode(errors="replace").decode()


def numbered_runs(paths: Iterable[str]) -> list[tuple[str, ...]]:
    """Group paths that differ only in their slice number, each run in numeric order.

    >>> numbered_runs(["a1_z10_c1.tif", "a1_z9_c1.tif", "a1_z9_c2.tif", "notes.tif"])
    [('a1_z9_c1.tif', 'a1_z10_c1.tif'), ('a1_z9_c2.tif',), ('notes.tif',)]
    """
    alike: dict[tuple[str, ...], list[str]] = {}
    for path in paths:
        words = _parts(path)[::2]
        alike.setdefault((os.path.dirname(path), *words), []).append(path)
    runs: list[tuple[str, ...]] = []
    for members in alike.values():
        field = _slice_field(members)
        if field is None:
            runs += [(path,) for path in members]
            continue
        by_other_numbers: dict[tuple[str, ...], list[tuple[int, str]]] = {}
        for path in members:
            parts = _parts(path)
            number = int(parts.pop(field))
            by_other_numbers.setdefault(tuple(parts), []).append((number, path))
        runs += [tuple(path for _, path in sorted(run)) for run in by_other_numbers.values()]
    return runs


def check_no_gaps(paths: Sequence[str]) -> None:
    """Refuse a run that lacks a slice. Every second or every tenth slice is a volume too."""
    field = _slice_field(paths) if len({len(_parts(path)) for path in paths}) == 1 else None
    if field is None:
        return
    numbers = [int(_parts(path)[field]) for path in paths]
    usual = min(after - before for before, after in pairwise(numbers))
    for before, after in pairwise(numbers):
        if after - before != usual or not usual:
            raise InputError(f"its numbered slices have a gap or a repeat: after {before} comes {after}")


def _parts(path: str) -> list[str]:
    """Return a file's name as words at the even places, and the numbers between them at the odd ones."""
    stem, ending = os.path.splitext(os.path.basename(path))
    parts = re.split(r"(\d+)", stem)
    parts[-1] += ending.lower()
    return parts


def _slice_field(paths: Sequence[str]) -> int | None:
    """Return the position of the slice number among a name's parts.

    Of the numbers that vary, it is the one called z or slice, or else the last.
    """
    names = list(map(_parts, paths))
    varying = [field for field in range(1, len(names[0]), 2) if len({name[field] for name in names}) > 1]
    called_slice = [field for field in varying if _SLICE_WORD.search(names[0][field - 1])]
    return (called_slice or varying)[-1] if varying else None


class Stack(NamedTuple):
    """One image whose channels lie in several files: the name of each channel, and its file or array."""

    names: tuple[str, ...]
    items: tuple[Any, ...]
