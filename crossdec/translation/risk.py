"""The risk of a translation: how much it needs a reviewer."""

import math
from dataclasses import replace

from crossdec.text.segment import Segment
from crossdec.translation.results import SegmentTranslation


def stored_risk(is_identical: bool, *, is_disputed: bool) -> float:
    """Return the risk of a translation that the memory has stored."""
    return 0.2 if is_disputed else 0.02 if is_identical else 0.05


def with_risk(text: Segment, result: SegmentTranslation) -> SegmentTranslation:
    """Return the model's translation of a text with its risk."""
    return replace(result, risk=1 - math.exp(result.score))
