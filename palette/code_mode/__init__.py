"""Code Mode: the model writes a Python program that calls tools.

`plugin` registers the `run_code` tool. `sdk` and `annotations` generate the typed Python stubs from
which the model learns the tools. `program` runs one program in a worker process from `sandbox`,
within the `limits`, and makes the program's tool calls through the runtime. `values` converts what
leaves the sandbox to JSON.
"""

from palette.code_mode.limits import Limits
from palette.code_mode.plugin import CodeMode

__all__ = ["CodeMode", "Limits"]
