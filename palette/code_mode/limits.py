"""What one program may use."""

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt


class Limits(BaseModel):
    """The bounds on the time, memory, calls and output of programs."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    run_seconds: PositiveFloat = 10
    """Time spent computing, without the waits for tools."""
    wall_seconds: PositiveFloat = 300
    memory_bytes: PositiveInt = 256 * 2**20
    calls: PositiveInt = 200
    output_chars: PositiveInt = 20_000
    """For what it prints, and again for its value. The rest is cut."""
    programs: PositiveInt = 32
    """How many may run at once. Others wait their turn, within their wall time."""
