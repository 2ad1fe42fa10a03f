"""Moves a client's servers behind the gateway, and back."""

from palette.mcp.setup.clients import CLIENTS
from palette.mcp.setup.plan import Plan, plan_move, plan_undo, servers_files

__all__ = ["CLIENTS", "Plan", "plan_move", "plan_undo", "servers_files"]
