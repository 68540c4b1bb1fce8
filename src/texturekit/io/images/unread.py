"""Formats that texturekit does not read: what each is called, and how to convert it."""

import re

_BIO_FORMATS = "convert it to OME-TIFF with Bio-Formats' bfconvert"
_SLIDE = "export it as OME-TIFF from QuPath"
_GDAL = "convert it to GeoTIFF with gdal_translate"
_DRAWN = "export it as PNG or TIFF"

# The endings of each format, what it is, and the advice.
_FORMATS = (
    (".lif .lof .xlef .lei", "a Leica microscope's file", _BIO_FORMATS),
    (".oib .oif .oir", "an Olympus microscope's file", _BIO_FORMATS),
    (".zvi", "a Zeiss AxioVision file", _BIO_FORMATS),
    (".ims", "an Imaris file", _BIO_FORMATS),
    (".dv .r3d", "a DeltaVision file", _BIO_FORMATS),
    (".ics .ids", "an Image Cytometry Standard file", _BIO_FORMATS),
    (".dm3 .dm4", "a Gatan DigitalMicrograph file", _BIO_FORMATS),
    (".mrc .mrcs", "an MRC file", _BIO_FORMATS),
    (".vsi .ets", "an Olympus VSI slide", _SLIDE),
    (".mrxs", "a 3DHISTECH MRXS slide", _SLIDE),
    (".vms .vmu", "a Hamamatsu VMS slide", _SLIDE),
    (".isyntax", "a Philips iSyntax slide", "export it as TIFF from Philips' software"),
    (".h5 .hdf5 .he5", "an HDF5 file", "read the array with h5py, and save it with numpy.save"),
    (".mat", "a MATLAB file", "read the array with scipy.io.loadmat, and save it with numpy.save"),
    (".npz", "a NumPy archive", "save each array with numpy.save"),
    (".nc .nc4", "a NetCDF file", _GDAL),
    (".hdf .h4", "an HDF4 file", _GDAL),
    (".grib .grib2 .grb", "a GRIB file", _GDAL),
    (".ecw .sid .ntf .nitf", "an ECW, MrSID or NITF raster", _GDAL),
    (".fits .fts", "a FITS file", "read the array with astropy, and save it with numpy.save"),
    (".mgz .mgh .mnc", "a FreeSurfer or MINC volume", "convert it to NIfTI with nibabel's nib-convert"),
    (
        ".dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .orf .rw2 .raf .pef .srw .3fr .iiq",
        "a camera's raw file",
        "develop it to a 16-bit TIFF with darktable or RawTherapee",
    ),
    (".psd .psb", "a Photoshop file", _DRAWN),
    (".xcf", "a GIMP file", _DRAWN),
    (".svg .eps", "a vector drawing", _DRAWN),
    (".jxl .exr .tga .dds", "a JPEG XL, OpenEXR, Targa or DDS image", "convert it to TIFF with ImageMagick"),
    (".pdf", "a PDF document", "take its images out with pdfimages -png"),
    (".mp4 .m4v .mov .avi .mkv .webm .wmv .mpg .mpeg", "a video", "save its frames with ffmpeg -i VIDEO %05d.png"),
)
_BY_ENDING = {
    ending: f"{kind}, which texturekit does not read; {advice}"
    for endings, kind, advice in _FORMATS
    for ending in endings.split()
}
# Each group has the name of the format's ending.
_SIGNATURES = re.compile(
    rb"(?P<h5>\x89HDF)|(?P<nc>CDF[\x01\x02\x05])|(?P<pdf>%PDF)|(?P<psd>8BPS)|(?P<fits>SIMPLE  =)|(?P<cr3>....ftypcrx )"
    rb"|(?P<mp4>....ftyp|RIFF....AVI |\x1aE\xdf\xa3)|(?P<mrc>.{208}MAP )",
    re.DOTALL,
)


def unread_by_name(path: str) -> str:
    """Return what a file is and how to convert it, if its ending is that of a format that is not read.

    The ending must decide: a raw photograph or a VSI looks like a TIFF, and an MRXS like a JPEG, of only a preview.

    >>> unread_by_name("cells.MRC").partition(",")[0], unread_by_name("cells.png")
    ('an MRC file', '')
    """
    return _BY_ENDING.get(path[path.rfind(".") :].lower(), "")


def unread_by_content(head: bytes) -> str:
    """Return the same from a file's first bytes."""
    match = _SIGNATURES.match(head)
    return _BY_ENDING[f".{match.lastgroup}"] if match else ""
