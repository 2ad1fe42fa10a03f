"""Moves a client's servers behind the gateway, and back.

`read_plans` gives an empty `Plan` for each table of servers. `survey` says what each of its servers
would gain and lose, so that the user can choose. `plan_move` or `plan_undo` then fills the plan in,
and nothing is written until `Plan.apply`.
"""

from palette.gateway.setup.moving import plan_move, plan_undo
from palette.gateway.setup.plan import Plan
from palette.gateway.setup.reading import plans_to_undo, read_again, read_plans
from palette.gateway.setup.survey import Candidate, survey

__all__ = [
    "Candidate",
    "Plan",
    "plan_move",
    "plan_undo",
    "plans_to_undo",
    "read_again",
    "read_plans",
    "survey",
]
