"""Moves a client's servers behind the gateway, and back.

To move a server is to take its entry out of the client's config, and store it in a moved-servers
file (see `palette.mcp.moved`) that the gateway reads.

`read_plans` returns an empty `Plan` for each table of servers. `survey` reports what each server
would gain and lose, so that the user can choose. `plan_move` or `plan_undo` then fills in the plan,
using `entry` for the gateway's entry and `editing` for the config's text. Nothing is written until
`Plan.apply`.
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
