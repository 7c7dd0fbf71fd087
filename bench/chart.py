"""Draw docs/speed.svg from the first table of docs/performance.md."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
# In pixels: where a speed-up of 1 is, the length of a doubling, and the height of a row.
LEVEL, DOUBLING, ROW = 260, 150, 18
FONT = 'font-family="sans-serif" font-size="12"'


def place(speedup: float) -> float:
    return LEVEL + DOUBLING * math.log2(speedup)


def main() -> None:
    table = (DOCS / "performance.md").read_text().partition("| geometric mean")[0]
    rows = re.findall(r"(?m)^\| (\w+) \| [\d.]+ \| ([\w ]+) [\d.]+ \| ([\d.]+)x", table)
    rows.sort(key=lambda row: -float(row[2]))
    width, bottom = place(float(rows[0][2])) + 150, ROW * (len(rows) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 26}" {FONT}>',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Speed-up over the fastest correct peer, one thread</text>',
    ]
    for mark in (2**power for power in range(int(math.log2(float(rows[0][2]))) + 1)):
        parts.append(f'<path d="M{place(mark)} {2 * ROW - 4}V{bottom + 4}" stroke="#bbb"/>')
        parts.append(f'<text x="{place(mark)}" y="{bottom + 18}" text-anchor="middle">{mark}x</text>')
    for number, (case, peer, speedup) in enumerate(rows):
        top, end = ROW * (number + 2), place(float(speedup))
        colour = "#2a6fb0" if end >= LEVEL else "#c0562e"
        parts.append(f'<text x="10" y="{top + 11}">{case}</text>')
        parts.append(f'<path d="M{LEVEL} {top + 7}H{end:.0f}" stroke="{colour}" stroke-width="13"/>')
        parts.append(f'<text x="{max(end, LEVEL) + 6:.0f}" y="{top + 11}">{speedup}x {peer}</text>')
    (DOCS / "speed.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
