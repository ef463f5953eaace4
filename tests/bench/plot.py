"""Draws each operation's ratio to the fastest peer as SVG."""

from html import escape
from math import log10

from .report import Row, rounded

LABEL_WIDTH = 430
DECADE_WIDTH = 110
ROW_HEIGHT = 19
TOP = 56
LOWEST = 0.1
GOAL = 2


def x_of(ratio: float) -> int:
    return round(LABEL_WIDTH + DECADE_WIDTH * log10(max(ratio, LOWEST) / LOWEST))


def text(x: int, y: int, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def plot(report: list[Row]) -> str:
    bars = [
        (row.title, min(peers, key=lambda peer: peer.ratio))
        for row in report
        if (peers := [each for each in row.comparisons if each.is_peer])
    ]
    bars.sort(key=lambda bar: -bar[1].ratio)
    bottom = TOP + ROW_HEIGHT * len(bars)
    parts = [text(x_of(1), 20, "Times better than the fastest peer", "middle")]
    for tick in (1, GOAL, 10, 100):
        parts.append(f'<path d="M{x_of(tick)} {TOP - 4}V{bottom}" stroke="#ccc"/>')
        parts.append(text(x_of(tick), TOP - 10, f"{tick}x", "middle"))
    for number, (title, peer) in enumerate(bars):
        y = TOP + ROW_HEIGHT * number
        left, right = sorted((x_of(1), x_of(peer.ratio)))
        colour = "#1a73e8" if peer.ratio >= GOAL else "#e8710a"
        parts += [
            text(LABEL_WIDTH - 8, y + 12, title, "end"),
            f'<rect x="{left}" y="{y + 1}" width="{right - left}" height="14" fill="{colour}"/>',
            text(right + 6, y + 12, f"{rounded(peer.ratio)}x {peer.against}"),
        ]
    size = f'width="{x_of(1000) + 130}" height="{bottom + 12}"'
    font = 'font-family="sans-serif" font-size="12"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
            f'<rect {size} fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
