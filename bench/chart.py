"""Prints an SVG bar chart of what `python -m bench --json` printed, with a panel for each file."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from bench.compare.workloads import ENGINES, WORKLOADS

PANEL, NAMES, LONGEST, LINE = 400, 88, 230, 17
# Its own background, since a page's theme need not be the one that the browser reports.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 } .heading { font-weight: 600 }
rect { fill: #8c959f } .callsheet { fill: #2f81f7 } .page { fill: #ffffff }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .page { fill: #0d1117 } }
"""


def _text(x: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="11" class="{style}">{escape(words)}</text>'


def _lines(comparison: dict[str, Any]) -> Iterator[str]:
    """Each workload has its own linear scale. Only Callsheet's default settings are drawn."""
    yield _text(0, f"{comparison['conditions']['Database'].split()[0]}: shorter is better", "heading")
    for row in comparison["rows"]:
        if row["settings"]:
            continue
        yield ""
        yield _text(0, f"{WORKLOADS[row['workload']].title.format(n=row['n'])} ({row['unit']})", "heading")
        figures = {engine: row[engine] for engine in ENGINES if row.get(engine)}
        for engine, figure in figures.items():
            width = max(1, LONGEST * figure / max(figures.values()))
            bar = f'<rect x="{NAMES}" y="1" width="{width:.1f}" height="12" class="{engine}"/>'
            label = f"{figure:,.0f}" if figure >= 100 else f"{figure:#.3g}"
            yield _text(0, ENGINES[engine]) + bar + _text(NAMES + width + 6, label)


def svg(comparisons: list[dict[str, Any]]) -> str:
    panels = [list(_lines(comparison)) for comparison in comparisons]
    width, height = PANEL * len(panels), LINE * (max(map(len, panels)) + 2)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" role="img">',
            f"<title>Callsheet beside LangGraph and DBOS</title><style>{STYLE}</style>",
            f'<rect class="page" width="{width}" height="{height}" rx="6"/>',
            *(
                f'<g transform="translate({LINE + PANEL * column} {LINE * number})">{line}</g>'
                for column, lines in enumerate(panels)
                for number, line in enumerate(lines, 1)
                if line
            ),
            "</svg>",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    print(svg([json.loads(file.read_bytes()) for file in parser.parse_args().files]))
