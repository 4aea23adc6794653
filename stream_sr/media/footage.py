"""Which of a folder's files are videos or pictures."""

from pathlib import Path

from stream_sr.media.dicom import is_dicom
from stream_sr.media.options import PICTURE_SUFFIXES

VIDEO_ENDINGS = """264 265 3gp asf avi dcm dv flv gif h264 h265 hevc m2t m2ts m2v m4v mjpeg mjpg mkv mod mov mp4 mpeg
mpg mts mxf nut ogv ts vob webm wmv y4m"""
SUFFIXES = {f".{ending}" for ending in VIDEO_ENDINGS.split()} | PICTURE_SUFFIXES


def is_footage(path: Path) -> bool:
    """By its suffix or, as DICOM files often have none, by its content. Raises OSError if that cannot be read."""
    return path.suffix.lower() in SUFFIXES or (path.name != "DICOMDIR" and is_dicom(path))
