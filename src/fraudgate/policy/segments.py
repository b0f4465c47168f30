"""Segments: a value of the segment field and an amount band, as in `travel/100-250`."""

import difflib
import re
from functools import cache
from itertools import pairwise

import numpy as np
from pydantic import field_validator

from fraudgate.errors import FraudgateError
from fraudgate.records.fields import Names
from fraudgate.types import Document, Floats, Ints

ANY = "*"
EVERYTHING = "*/*"
VALUE_SEPARATOR = ":"  # between the values of several segment fields, as in DE:web/100-250


def join_segment(value: str | None, band: str) -> str:
    return f"{value or ANY}/{band}"


def split_segment(segment: str) -> tuple[str, str]:
    """The value and the band. A value may itself hold slashes."""
    value, _, band = segment.rpartition("/")
    return value, band


def full_name(text: str) -> str:
    """A segment as a person writes it: `travel` means `travel/*`, and `1000+` means `*/1000+`."""
    text = text.strip()
    if not text:
        raise FraudgateError("the segment is empty; write VALUE/BAND, as in travel/100-250")
    if text == "default":
        return EVERYTHING
    if re.fullmatch(r"[\d.]+(?:-[\d.]+|\+)", text):
        return join_segment(ANY, text)
    return text if "/" in text else join_segment(text, ANY)


def patterns_matching(segment: str) -> tuple[str, str, str, str]:
    """The names that cover a segment, most specific first."""
    value, band = split_segment(segment)
    return segment, join_segment(value, ANY), join_segment(ANY, band), EVERYTHING


class Segmentation(Document):
    """How transactions are split into segments. A band includes its lower edge."""

    field: Names | None = None
    amount_field: str = "amount"
    band_edges: tuple[float, ...] = (10, 25, 50, 100, 250, 500, 1000)

    @field_validator("band_edges")
    @classmethod
    def _edges_rise(cls, edges: tuple[float, ...]) -> tuple[float, ...]:
        if any(low >= high for low, high in pairwise((0, *edges))):
            raise ValueError("band edges must be positive and rising")
        return edges

    @property
    def bands(self) -> tuple[str, ...]:
        return _band_names(self.band_edges)

    def band_of(self, amounts: Floats) -> Ints:
        """Each amount's position in `bands`."""
        return np.array(self.band_edges).searchsorted(amounts, side="right")

    def parse(self, text: str) -> str:
        """The full name of a segment, whose band must be one of these."""
        value, band = split_segment(full_name(text))
        if band != ANY and band not in self.bands:
            closest = difflib.get_close_matches(band, self.bands, n=1)
            hint = f"did you mean {join_segment(value, closest[0])!r}? " if closest else ""
            raise FraudgateError(
                f"{text!r} has no amount band {band!r}; {hint}"
                f"the bands are {', '.join(self.bands)}, or * for any"
            )
        return join_segment(value, band)


@cache
def _band_names(band_edges: tuple[float, ...]) -> tuple[str, ...]:
    edges = [np.format_float_positional(float(edge), trim="-") for edge in (0, *band_edges)]
    return (*(f"{low}-{high}" for low, high in pairwise(edges)), f"{edges[-1]}+")
