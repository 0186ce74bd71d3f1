"""Images as people have them: folders, tables, arrays and data sets, read lazily and with their labels."""

from .decoding import FORMATS, MAX_ASPECT, MAX_PIXELS, open_image
from .folders import EXTENSIONS, image_files
from .image_set import ImageSet, ImageSource, load_images
from .labels import Label

__all__ = [
    "EXTENSIONS",
    "FORMATS",
    "MAX_ASPECT",
    "MAX_PIXELS",
    "ImageSet",
    "ImageSource",
    "Label",
    "image_files",
    "load_images",
    "open_image",
]
