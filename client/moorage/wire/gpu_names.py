"""The names and sizes that price lists and users write, from those that drivers report."""

from __future__ import annotations

import math
import re

_BRANDS = re.compile(r"\b(NVIDIA|Tesla|GeForce|Quadro|Generation|RTX(?= A\d))\b")
_DATA_CENTRE_MODEL = re.compile(r"(G?[A-Z]\d{1,3}[A-Z]?)(?:$|[ -])(NVL)?")
_WORKSTATION_MODEL = re.compile(r"RTX PRO \d+")
_INSTINCT_MODEL = re.compile(r"MI\d+[A-Z]?")
# From 90 GB on, cards are not sold in multiples of 8.
_LARGE_SIZES = (94, 96, 128, 141, 144, 180, 186, 192, 256, 270, 288)
# Error correction takes up to a sixteenth of what a card was sold with: a 24 GB L4 reports 22.5.
_LEAST_REPORTED = 0.93


def nvidia_name(driver_name: str) -> str:
    """`A100` for `NVIDIA A100-SXM4-80GB`, and `RTX4090` for `NVIDIA GeForce RTX 4090`."""
    name = _BRANDS.sub("", driver_name).strip()
    if model := _DATA_CENTRE_MODEL.match(name):
        return model[1] + (model[2] or "")
    workstation = _WORKSTATION_MODEL.match(name)
    return (workstation.group() if workstation else name).replace(" ", "")


def amd_name(market_name: str) -> str:
    """`MI300X` for `AMD Instinct MI300X OAM`."""
    model = _INSTINCT_MODEL.search(market_name)
    return model.group() if model else re.sub(r"AMD|Radeon|\s", "", market_name)


def nominal_memory(reported: float) -> int:
    sold = (size for size in (*range(8, 88, 8), *_LARGE_SIZES) if size * _LEAST_REPORTED <= reported <= size)
    return next(sold, math.ceil(reported))
