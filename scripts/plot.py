#!/usr/bin/env python3
"""Draws the plots of docs/performance.md, each from the table above it. With --check, it only finds stale ones."""

from __future__ import annotations

import hashlib
import re
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PAGE = Path(__file__).parent.parent / "docs/performance.md"
TABLE_AND_PLOT = re.compile(r"(?P<table>(?:^\|.*\n)+)\n!\[(?P<unit>.*)\]\((?P<path>.*\.svg)\)", re.MULTILINE)


def draw(table: str, unit: str) -> Figure:
    """A group of bars for each row, and a colour for each column but the ratios."""
    head, _, *rows = [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    columns = [index for index, name in enumerate(head) if index > 0 and not name.startswith("Ratio")]
    figure = Figure(figsize=(8, 1.1 + 0.17 * len(rows) * (len(columns) + 0.6)), layout="constrained")
    axes, height, values = figure.subplots(), 1 / (len(columns) + 0.6), []
    for place, column in enumerate(columns):
        cells = {number: row[column] for number, row in enumerate(rows) if row[column]}
        lengths = [float(cell.replace(",", "")) for cell in cells.values()]
        positions = [number + (place - (len(columns) - 1) / 2) * height for number in cells]
        bars = axes.barh(positions, lengths, height, label=head[column].replace("`", ""))
        axes.bar_label(bars, list(cells.values()), padding=3, fontsize=8)
        values += lengths
    is_wide = max(values) > 30 * min(values)
    axes.set_xscale("log" if is_wide else "linear")
    axes.set_xlim(min(values) / 2 if is_wide else 0, max(values) * (2.5 if is_wide else 1.12))
    axes.set_xlabel(unit + (", on a log scale" if is_wide else ""))
    axes.set_yticks(range(len(rows)), [row[0].replace("`", "") for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=min(len(columns), 4), frameon=False)
    return figure


def main() -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "zerolane", "font.size": 9})
    for found in TABLE_AND_PLOT.finditer(PAGE.read_text(encoding="utf-8")):
        path, digest = PAGE.parent / found["path"], hashlib.sha256(found[0].encode()).hexdigest()
        if sys.argv[1:] != ["--check"]:
            draw(found["table"], found["unit"]).savefig(path, metadata={"Date": None, "Identifier": digest})
        elif digest not in path.read_text(encoding="utf-8"):
            sys.exit(f"{path} is older than its table; run scripts/plot.py")


if __name__ == "__main__":
    main()
