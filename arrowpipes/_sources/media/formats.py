"""The names of the media formats, and which of them a file's name suggests."""

from __future__ import annotations

IMAGES, CLIPS, VIDEOS = FOLDERS = ("imagefolder", "audiofolder", "videofolder")
SHARDS = "webdataset"
MEDIA_FORMATS = (*FOLDERS, SHARDS)

_BY_SUFFIX = {
    **dict.fromkeys(["jpg", "jpeg", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff"], IMAGES),
    **dict.fromkeys(["wav", "flac", "ogg", "oga", "opus", "mp3", "m4a", "aac", "wma"], CLIPS),
    **dict.fromkeys(["aif", "aiff", "aifc", "au", "caf", "sph", "nist", "gsm", "w64", "rf64"], CLIPS),
    **dict.fromkeys(["mp4", "m4v", "mov", "mkv", "webm", "avi"], VIDEOS),
    "tar": SHARDS,
}
#: Images that can't be decoded. To pass over them would lose rows.
OTHER_IMAGES = {"avif", "heic", "heif", "jxl", "jp2", "ppm", "pgm", "pbm", "pnm", "tga"}
#: These are taken for shards only so that the error can say why they can't be read.
_COMPRESSED_SHARDS = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


def format_of_name(name: str) -> str | None:
    _, dot, suffix = name.rpartition(".")
    if dot and (found := _BY_SUFFIX.get(suffix.lower())):
        return found
    return SHARDS if name.lower().endswith(_COMPRESSED_SHARDS) else None
