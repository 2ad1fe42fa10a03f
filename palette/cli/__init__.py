"""The `palette` command line.

`app` declares the commands and their options, and most commands have a module of their own.
`sources` turns `--tools` and `--mcp-config` into a runtime, and `output` has the shared helpers for
printing.
"""

from palette.cli.app import main

__all__ = ["main"]
