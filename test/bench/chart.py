"""Draws the speed-ups as an SVG bar chart."""

from __future__ import annotations

import math
from html import escape

from workload import Timing

WIDTH, LEFT, RIGHT, TOP, ROW, GAP = 780, 200, 170, 56, 18, 10
COLORS = ("#336791", "#3d8f73", "#b5762a", "#7d5ba6", "#777777")


def draw(timings: list[Timing], title: str) -> str:
    groups = list(dict.fromkeys(timing.name.split("/")[0] for timing in timings))
    limit = math.ceil(max(timing.speedup for timing in timings))
    scale = (WIDTH - LEFT - RIGHT) / limit
    bottom = TOP + ROW * len(timings) + GAP * (len(groups) - 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 16}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="12" y="22" font-size="14" font-weight="bold">{escape(title)}</text>',
    ]
    step = math.ceil(limit / 10)
    for tick in sorted({1, *range(step, limit + 1, step)}):
        x = f"{LEFT + tick * scale:.1f}"
        parts += [
            f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{"#555" if tick == 1 else "#e4e4e4"}"/>',
            f'<text x="{x}" y="{TOP - 9}" text-anchor="middle" fill="#555">{tick}x</text>',
        ]
    y = TOP
    for number, group in enumerate(groups):
        for timing in (t for t in timings if t.name.split("/")[0] == group):
            length = timing.speedup * scale
            digits = 0 if timing.on >= 10 else 1
            parts += [
                f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{escape(timing.name)}</text>',
                f'<rect x="{LEFT}" y="{y + 1}" width="{length:.1f}" height="{ROW - 4}" '
                f'fill="{COLORS[number % len(COLORS)]}"/>',
                f'<text x="{LEFT + max(length, scale) + 6:.1f}" y="{y + 12}">{timing.speedup:.1f}x '
                f'<tspan fill="#666">({timing.off:.{digits}f} to {timing.on:.{digits}f} ms)</tspan>'
                "</text>",
            ]
            y += ROW
        y += GAP
    return "\n".join([*parts, "</svg>\n"])
