"""Draws the output of `palette demo` as docs/demo.svg."""

import os
from html import escape

from rich.text import Text

from tests.helpers import ROOT, cli

PICTURE = ROOT / "docs" / "demo.svg"
STYLES = {
    "bold": 'fill="#fff" font-weight="bold"',
    "dim": 'fill="#98a1ad"',
    "color(6)": 'fill="#6cc7e0"',
    "color(2)": 'fill="#7fd28b"',
}


def draw():
    colours = {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm", "PYTHONUTF8": "1"}
    output = "$ palette demo\n" + cli("demo", env=os.environ | colours).stdout.rstrip()
    lines = Text.from_ansi(output).split("\n", allow_blank=True)
    rows = []
    for number, line in enumerate(lines):
        parts, at = [], 0
        for start, end, style in line.spans:
            text = escape(line.plain[start:end])
            parts += [escape(line.plain[at:start]), f"<tspan {STYLES[str(style)]}>{text}</tspan>"]
            at = end
        body = "".join([*parts, escape(line.plain[at:])])
        rows.append(f'<text x="16" y="{26 + 15 * number}" xml:space="preserve">{body}</text>')
    size = f'width="{32 + round(7.3 * max(map(len, lines)))}" height="{26 + 15 * len(lines)}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12"'
            ' fill="#d7dce2">',
            '<rect width="100%" height="100%" rx="8" fill="#1b1f27"/>',
            *rows,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    PICTURE.write_text(draw(), "utf-8")
