"""Code Mode: the model writes a Python program that calls tools."""

from palette.code_mode.limits import Limits
from palette.code_mode.plugin import CodeMode

__all__ = ["CodeMode", "Limits"]
