"""The charts in the README and the manual."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .table import Row, geometric_mean

_BLUE, _PALE_BLUE, _GREY = "#1f5fbf", "#8db4ec", "#b8bec7"


@contextlib.contextmanager
def _panels(rows: list[Row], title: str, path: Path, height: float) -> Iterator[list[Any]]:
    """Gives an axis, its heading and its rows for each number of threads, and then saves."""
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pypto", "font.size": 9})
    counts = sorted({row["threads"] for row in rows})
    figure, axes = pyplot.subplots(
        1, len(counts), figsize=(4.8 * len(counts), height), sharex=True, sharey=True, squeeze=False
    )
    panels = []
    for axis, threads in zip(axes[0], counts, strict=True):
        own = [row for row in rows if row["threads"] == threads]
        axis.set_yticks(range(len(own)), [row["name"] for row in own])
        axis.spines[["top", "right"]].set_visible(False)
        panels.append((axis, f"{threads} thread{'s' * (threads > 1)}", own))
    yield panels
    axes[0][0].invert_yaxis()
    figure.legend(
        *axes[0][0].get_legend_handles_labels(), frameon=False, loc="lower center", ncols=3
    )
    figure.suptitle(title)
    figure.tight_layout(rect=(0, 0.3 / height, 1, 1))
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def draw_table(rows: list[Row], title: str, path: Path) -> None:
    with _panels(rows, title, path, height=5) as panels:
        for axis, heading, own in panels:
            at = range(len(own))
            ours = [row["vs_pytorch"] for row in own]
            best = [row["vs_pytorch"] / row["vs_best_peer"] for row in own]
            bars = axis.barh([y - 0.2 for y in at], ours, 0.4, color=_BLUE, label="pypto_ext")
            axis.barh([y + 0.2 for y in at], best, 0.4, color=_GREY, label="best other choice")
            axis.bar_label(bars, fmt="%.1f", padding=2)
            axis.set_xscale("log")
            axis.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
            axis.set_xlim(0.8, 1.6 * max(row["vs_pytorch"] for row in rows))
            axis.set_xlabel("times as fast as Tensor.index_put_")
            axis.set_title(f"{heading}: geometric mean {geometric_mean(own, 'vs_pytorch'):.1f}x")


def draw_models(rows: list[Row], title: str, path: Path) -> None:
    ways = (
        ("backend", 'backend="pypto"', _BLUE),
        ("drop-in", "the drop-in, eager", _PALE_BLUE),
        ("inductor", "Inductor", _GREY),
    )
    with _panels(rows, title, path, height=5) as panels:
        for axis, heading, own in panels:
            for number, (way, label, colour) in enumerate(ways):
                gains = [row["seconds"]["eager"] / row["seconds"][way] for row in own]
                at = [y + 0.27 * (number - 1) for y in range(len(own))]
                bars = axis.barh(at, gains, 0.27, color=colour, label=label)
                axis.bar_label(bars, fmt="%.1f", padding=2)
            axis.margins(x=0.1)
            axis.set_xlabel("a step, times as fast as eager PyTorch")
            axis.set_title(heading)


BY_SUITE = {"table": draw_table, "models": draw_models}
