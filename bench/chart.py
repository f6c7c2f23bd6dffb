"""Draws how far each figure is from its target."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.figure
import matplotlib.style

COLOURS = {"SQLite": "#1f77b4", "PostgreSQL": "#e08214"}
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16)


def draw(margins: Mapping[str, Mapping[str, float]], file: Path) -> None:
    """`margins` is by measure, and then by database."""
    with matplotlib.style.context({"svg.fonttype": "none", "svg.hashsalt": "moorage", "font.size": 9}):
        figure = matplotlib.figure.Figure((8.5, 1 + 0.26 * len(margins)), layout="constrained")
        axes = figure.subplots()
        for offset, (database, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
            rows = {row + offset: own[database] for row, own in enumerate(margins.values()) if database in own}
            axes.barh(list(rows), [each - 1 for each in rows.values()], 0.38, 1, color=colour, label=database)
        axes.set_xscale("log")
        axes.set_xticks(TICKS, map(str, TICKS))
        axes.minorticks_off()
        axes.set_yticks(range(len(margins)), [measure.replace("`", "") for measure in margins])
        axes.set_ylim(len(margins) - 0.5, -0.5)
        axes.set_xlabel("Times better than the target. Left of the line, it is missed.")
        axes.axvline(1, color="black", linewidth=1)
        axes.legend(loc="best")
        figure.savefig(file, metadata={"Date": None, "Creator": None})
