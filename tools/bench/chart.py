"""The README's chart."""

from __future__ import annotations

from pathlib import Path

from .table import Row, geometric_mean


def draw(rows: list[Row], title: str, path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pypto", "font.size": 9})
    counts = sorted({row["threads"] for row in rows})
    figure, axes = pyplot.subplots(
        1, len(counts), figsize=(4.8 * len(counts), 5), sharex=True, sharey=True, squeeze=False
    )
    for axis, threads in zip(axes[0], counts, strict=True):
        own = [row for row in rows if row["threads"] == threads]
        at = range(len(own))
        ours = [row["vs_pytorch"] for row in own]
        best = [row["vs_pytorch"] / row["vs_best_peer"] for row in own]
        bars = axis.barh([y - 0.2 for y in at], ours, 0.4, color="#1f5fbf", label="pypto_ext")
        axis.barh([y + 0.2 for y in at], best, 0.4, color="#b8bec7", label="best other choice")
        axis.bar_label(bars, fmt="%.1f", padding=2)
        axis.set_xscale("log")
        axis.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
        axis.set_xlim(0.8, 1.6 * max(row["vs_pytorch"] for row in rows))
        axis.set_yticks(at, [row["name"] for row in own])
        axis.set_xlabel("times as fast as Tensor.index_put_")
        mean = geometric_mean(own, "vs_pytorch")
        axis.set_title(f"{threads} thread{'s' * (threads > 1)}: geometric mean {mean:.1f}x")
        axis.spines[["top", "right"]].set_visible(False)
    axes[0][0].invert_yaxis()
    axes[0][0].legend(frameon=False, loc="lower right")
    figure.suptitle(title)
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
