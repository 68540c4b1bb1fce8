"""Keeping GDAL to local, ordinary files. A VRT may name any address, and so may the files that it names."""

import os
import re

from texturekit._core.errors import InputError
from texturekit.io.images.files import file_bytes, file_head, gdal_sidecars, is_vrt, vrt_sources

_ADDRESS = re.compile(rb'(?<=[>":])/vsi\w+[/?][^<"]*|(?<=>)\w+://[^<"]*')
_REMARKS = re.compile(rb'<MDI key="(?![XY]_DATASET)[^"]*">[^<]*</MDI>')  # metadata, such as a licence's address
# GDAL tells these by their text, whatever the file is called: web map services, tile indexes and catalogues.
_SERVICE = re.compile(
    rb"<(GDAL_W|GDALTileIndex|WCS_GDAL|WM[ST]\w*_Cap|WMS_Tile|(\w+:)?Capabilities|TileMap|Services|MRF_META|kml\W)"
    rb'|^\s*(<\?xml|\{\s*")',
    re.IGNORECASE,
)


def check_local(path: str, within: tuple[str, ...] = (), overviews: bool = False) -> None:
    """Refuse a file that would send GDAL to the network, or to a pipe.

    `within` are the files that led to it. `overviews` says that they will be read, as a VRT does with its sources.
    """
    head = file_head(path)
    others = [name for name in gdal_sidecars(path) if name.endswith(".msk") or not os.path.isfile(name)]
    if within or overviews:
        others += filter(os.path.exists, (f"{path}.ovr", f"{path}.OVR"))
    if is_vrt(head):
        if os.path.realpath(path) in within:
            raise InputError("it is a VRT that is its own source")
        address = _ADDRESS.search(_REMARKS.sub(b"", file_bytes(path)))
        if address:
            raise InputError(f"it reads from {os.fsdecode(address[0])}, and only local files are read")
        others += vrt_sources(path)
    elif within and _SERVICE.search(head.partition(b"\0")[0]):
        raise InputError("it describes a web service or a catalogue, and only local files are read")
    for other in dict.fromkeys(others):
        try:
            check_local(other, (*within, os.path.realpath(path)))
        except InputError as error:
            raise InputError(f"it reads {other}: {error}") from error
