"""The types of machine that the default images boot. All are Nitro, so their disks are NVMe and named by id."""

import re

_CPU = re.compile(r"t3a?|t4g|[mcr][5-8][a-z]*(-flex)?")
# NVIDIA's open driver needs Turing or newer, and the fractional g6f and gr6f need the GRID driver.
_GPU = re.compile(r"g4dn|g5g?|g6e?|gr6|g7e?|p4de?|p5(en?)?|p6-[a-z0-9]+")


def is_known(instance_type: str) -> bool:
    family, _, size = instance_type.partition(".")
    return bool(size and (_CPU.fullmatch(family) or _GPU.fullmatch(family)))
