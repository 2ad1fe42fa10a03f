"""Parses arguments and prints."""

from palette.cli.app import main

__all__ = ["main"]
