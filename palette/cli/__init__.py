"""The `palette` command line.

`app` and `gateway_commands` declare the commands, with the shared `options`. Most commands have a
module of their own. `sources` turns `--tools` and `--mcp-config` into a runtime, and `output` has
the shared helpers for printing.
"""

from palette.cli.app import main

__all__ = ["main"]
