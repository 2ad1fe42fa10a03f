"""Moves a client's servers behind the gateway, and back."""

from palette.gateway.setup.moving import Options, plan_move, plan_undo
from palette.gateway.setup.plan import Plan

__all__ = ["Options", "Plan", "plan_move", "plan_undo"]
