"""Draws the output of `palette trace` on the guide's example as docs/trace.svg."""

import os
import re
from contextlib import chdir
from html import escape
from tempfile import TemporaryDirectory

from rich.text import Text

from tests.helpers import ROOT, cli, python
from tests.pages import unpack

PICTURE = ROOT / "docs" / "trace.svg"
STYLES = {
    "bold": 'fill="#fff" font-weight="bold"',
    "dim": 'fill="#98a1ad"',
    "color(6)": 'fill="#6cc7e0"',
    "color(1)": 'fill="#f08a8a"',
    "color(3)": 'fill="#e5c76b"',
    "color(2)": 'fill="#7fd28b"',
}


def draw():
    colours = {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm", "PYTHONUTF8": "1"}
    with TemporaryDirectory() as folder, chdir(folder):
        python("-c", unpack(ROOT / "docs/guides/tracing.md")["python"], cwd=folder, check=True)
        drawn = cli("trace", "trace.jsonl", cwd=folder, env=os.environ | colours).stdout.rstrip()
    output = "$ palette trace trace.jsonl\n" + re.sub(r"[\d.]+ s\)", "0.0 s)", drawn)  # times vary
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
