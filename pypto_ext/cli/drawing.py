"""Pictures of a plan: the index axis runs down, and the most finely cut other dimension across."""

from __future__ import annotations

from typing import NamedTuple

from ..planning import Plan


class _Axis(NamedTuple):
    name: str
    pieces: list[range]
    # Whether the dimension goes on beyond these pieces.
    more: bool


def _axis(plan: Plan, dim: int | None, most: int) -> _Axis:
    if dim is None:
        return _Axis("one element", [range(1)], False)
    ends = plan.tile_edges[dim][:most]
    pieces = [range(begin, end) for begin, end in zip([0, *ends], ends, strict=False)]
    size = plan.values_shape[dim]
    return _Axis(f"dimension {dim} of values ({size})", pieces, bool(ends) and ends[-1] < size)


def _axes(plan: Plan, rows: int, columns: int) -> tuple[_Axis, _Axis]:
    others = range(1, len(plan.tile_edges))
    across = max(others, key=lambda dim: len(plan.tile_edges[dim]), default=None)
    return _axis(plan, 0, rows), _axis(plan, across, columns)


def load_bars(plan: Plan) -> str:
    """One character for each core."""
    most = max(plan.load) or 1
    return "".join(" ▁▂▃▄▅▆▇█"[round(8 * load / most)] for load in plan.load)


def as_text(plan: Plan) -> str:
    down, across = _axes(plan, rows=8, columns=6)
    if not down.pieces or not across.pieces:
        return "values is empty, so there are no tiles."
    sizes = [[f"{len(row)}x{len(column)}" for column in across.pieces] for row in down.pieces]
    width = max(len(size) for row in sizes for size in row) + 2
    margin = len(str(down.pieces[-1].start)) + 1

    def rule(left: str, middle: str, right: str) -> str:
        return " " * margin + left + middle.join(["─" * width] * len(across.pieces)) + right

    lines = [
        f"down: {down.name}; across: {across.name}",
        (" " * margin + "".join(f"{c.start:<{width + 1}}" for c in across.pieces)).rstrip(),
    ]
    for piece, row in zip(down.pieces, sizes, strict=True):
        lines.append(rule("├", "┼", "┤") if piece.start else rule("┌", "┬", "┐"))
        cells = "│".join(size.center(width) for size in row)
        lines.append(f"{piece.start:<{margin}}│{cells}│" + " …" * across.more)
    lines.append(rule("└", "┴", "┘"))
    return "\n".join(lines + [" " * margin + "⋮"] * down.more)


def as_svg(plan: Plan) -> str:
    down, across = _axes(plan, rows=48, columns=48)
    left, top, width, height, bars = 20, 64, 600, 360, 60
    shapes = []

    def text(y: float, words: str) -> None:
        shapes.append(f'<text x="{left}" y="{y}">{words}</text>')

    def box(x: float, y: float, w: float, h: float, fill: str) -> None:
        place = f'x="{left + x:.1f}" y="{y:.1f}" width="{w:.1f}" height="{h:.1f}"'
        shapes.append(f'<rect {place} fill="{fill}" stroke="white"/>')

    text(24, f"{plan.target}: {plan.num_tiles:,} tiles of {plan.tile_shape}; ragged ones are pale")
    shown = " (first part)" if down.more or across.more else ""
    text(48, f"down: {down.name}; across: {across.name}{shown}")
    for row in down.pieces:
        for column in across.pieces:
            x, y = width / across.pieces[-1].stop, height / down.pieces[-1].stop
            whole = len(row) == len(down.pieces[0]) and len(column) == len(across.pieces[0])
            fill = "#1f5fbf" if whole else "#9dbdeb"
            box(column.start * x, top + row.start * y, len(column) * x, len(row) * y, fill)
    text(
        top + height + 28, f"load on each of {plan.cores} cores, up to {max(plan.load):,} elements"
    )
    floor = top + height + 40 + bars
    for core, load in enumerate(plan.load):
        bar = bars * load / (max(plan.load) or 1)
        box(core * width / plan.cores, floor - bar, width / plan.cores, bar, "#3a8f5c")
    size = f'width="{width + 2 * left}" height="{floor + 20}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">\n'
        f'<rect {size} fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
