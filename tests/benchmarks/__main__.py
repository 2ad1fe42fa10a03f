"""Runs the benchmarks and prints their tables in Markdown. See docs/benchmarks.md."""

import argparse
import importlib
from pathlib import Path

from tests.benchmarks.common import Data

PARTS = [
    "quality",
    "lean",
    "catalog",
    "learning",
    "speed",
    "memory",
    "conversation",
    "cost",
    "service",
    "code_mode",
    "gateway",
]
WITH_LLAMA = ["grammars", "small_model"]
"""These run only when they are named, as they need a model server."""

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="the folder with mcp/, bfcl/ and metatool/")
parser.add_argument("--peers", type=Path, help="the peers' adapters (DATA/../tools/peers.py)")
parser.add_argument("--only", nargs="+", choices=PARTS + WITH_LLAMA, default=PARTS)
parser.add_argument("--chart", type=Path, help="draw hit@8 to this file (needs matplotlib)")
options = parser.parse_args()
peers = options.peers or options.data / ".." / "tools" / "peers.py"
for needed in (options.data / "mcp" / "servers", peers):
    if not needed.exists():
        parser.error(f"{needed} is missing. docs/benchmarks.md describes the layout.")
for part in options.only:
    print(f"## {part}\n", flush=True)
    importlib.import_module(f"tests.benchmarks.{part}").run(
        Data(options.data, peers, options.chart)
    )
