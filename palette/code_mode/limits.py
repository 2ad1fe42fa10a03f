"""The resource limits of Code Mode programs."""

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt


class Limits(BaseModel):
    """The bounds on the time, memory, calls and output of programs."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    run_seconds: PositiveFloat = 10
    """The time that a program may spend computing, not counting waits for tools."""
    wall_seconds: PositiveFloat = 300
    """The total time that a program may take, including all waits."""
    memory_bytes: PositiveInt = 256 * 2**20
    calls: PositiveInt = 200
    output_chars: PositiveInt = 20_000
    """The limit on a program's printed output, and separately on its value. The rest is cut."""
    programs: PositiveInt = 32
    """How many programs may run at once, at each depth of nesting. Beyond that, a tenant that has
    none still gets one. Others wait, which counts towards `wall_seconds`."""
