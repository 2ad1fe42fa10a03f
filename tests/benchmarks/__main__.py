"""Runs the benchmarks and prints their tables in Markdown. See docs/benchmarks.md."""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.common import Data

ON_ANY_TOOLS = [
    "catalog",
    "speed",
    "size",
    "memory",
    "conversation",
    "cost",
    "service",
    "trace",
    "code_mode",
    "gateway",
]
ON_REAL_DATA = ["quality", "lean", "learning"]
WITH_LLAMA = ["grammars", "small_model"]
"""These run only when they are named, as they need a model server."""

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
parser.add_argument("data", type=Path, nargs="?", help="a folder with mcp/, bfcl/ and metatool/")
parser.add_argument("--only", nargs="+", choices=ON_ANY_TOOLS + ON_REAL_DATA + WITH_LLAMA)
parser.add_argument("--chart", type=Path, help="draw hit@8 to this file (needs matplotlib)")
options = parser.parse_args()
parts = options.only or (ON_REAL_DATA if options.data else []) + ON_ANY_TOOLS
if options.data and not (options.data / "mcp" / "servers").is_dir():
    parser.error(f"{options.data} has no mcp/servers. docs/benchmarks.md describes the layout.")
if not options.data and (needy := [each for each in parts if each not in ON_ANY_TOOLS]):
    parser.error(f"{needy[0]} needs real data. docs/benchmarks.md says where to get it.")
if len(parts) == 1:
    print(f"## {parts[0]}\n", flush=True)
    importlib.import_module(f"tests.benchmarks.{parts[0]}").run(Data(options.data, options.chart))
else:
    # In one process, what a part leaves behind would slow the next one's garbage collection.
    command = [sys.executable, "-m", "tests.benchmarks", *sys.argv[1:], "--only"]
    failed = [part for part in parts if subprocess.run([*command, part]).returncode]
    sys.exit(f"These parts failed: {', '.join(failed)}." if failed else 0)
