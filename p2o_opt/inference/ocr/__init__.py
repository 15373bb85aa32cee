"""From a photo to its text. search.py finds the lines, crops.py cuts them out, and lines.py reads them."""

from .crops import crop_box
from .lines import read_line
from .pipeline import OcrPipeline
from .search import find_text

__all__ = ["OcrPipeline", "crop_box", "find_text", "read_line"]
