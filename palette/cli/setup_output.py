"""What `palette setup` prints. It shows names only, as an entry's values may be secrets."""

import json
from collections.abc import Iterable, Mapping

from palette.cli.output import out, plain
from palette.cli.savings import Measured, full_bytes, gateway_bytes
from palette.gateway.setup import Candidate, Plan
from palette.gateway.setup.entry import journal_of
from palette.mcp_apps import Client


def say(text: str, style: str = "") -> None:
    out.print(plain(text, style))


def print_client_notes(client: Client) -> None:
    if client.has_tool_search:
        say(
            f"{client.name} has a tool search of its own, so its requests will not shrink. You "
            "gain only that a server starts when it is first called.",
            "bold",
        )
    say(
        f"No file shows a rule that you have set {client.unreadable_rules}. It will not hold for "
        "a server that moves, so leave such a server where it is.",
        "yellow",
    )


def print_servers(
    plan: Plan, servers: Iterable[Candidate], measured: Mapping[str, Measured]
) -> None:
    """Show what each server would gain and lose."""
    say(f"\nServers in {plan.file}, for {plan.table.project or 'all projects'}:", "bold")
    for server in servers:
        say(f"  {server.name}: {_gain(plan, server, measured.get(server.name))}")
        for line in dict.fromkeys(map(str, server.rules)):
            say(f"    a rule may concern it: {line}", "yellow")
        for line in dict.fromkeys(map(str, [] if server.has_moved else server.grants)):
            say(f"    a grant would end, so the client will ask or refuse: {line}", "yellow")


def print_change(plan: Plan) -> None:
    for warning in plan.warnings:
        say(f"warning: {warning}", "yellow")
    say(f"\nIn {plan.file}:", "bold")
    for name in plan.taken:
        say(f"- {name}", "red")
    for name in plan.given_back:
        say(f"+ {name}", "green")
    if plan.entry is None:
        say(f"- {plan.name}", "red")
    else:
        say(f"+ {plan.name}: {json.dumps(_without_values(plan.entry))}", "green")
    line = plan.client.setting_line
    if line in plan.new_text and line not in plan.old_text:
        say(f"+ {line}", "green")


def print_after_move(plan: Plan) -> None:
    say(f"The servers are now in {plan.servers_file}.")
    say(f"The old file is kept as {plan.backup}.")
    if plan.table.project and plan.file not in plan.client.user_configs(plan.place):
        say(f"{plan.file.name} now holds your own paths. If it is shared, do not commit that.")
    if journal := journal_of(plan.entry):
        say(
            f"The gateway keeps a journal of the model's search queries in {journal}, and learns "
            "from it. --no-journal switches that off."
        )


def _gain(plan: Plan, server: Candidate, measured: Measured | None) -> str:
    if server.has_moved:
        withheld = ", which withholds what these rules concern" if server.rules else ""
        return f"it is behind the gateway{withheld}"
    if server.obstacle:
        return f"it cannot move: {server.obstacle}"
    if measured is None:
        reason = "" if server.is_approved else ", as the client has yet to approve it"
        return f"it was not started{reason}, so the saving is unknown"
    if measured.problem:
        return f"the saving is unknown: {measured.problem}"
    count = f"{len(measured.tools):,} tool{'' if len(measured.tools) == 1 else 's'}"
    full = full_bytes(measured.tools)
    paid_already = gateway_bytes([]) if plan.has_gateway else 0
    cost = gateway_bytes(measured.tools) - paid_already
    if plan.client.has_tool_search:
        return f"{count} of {full:,} bytes. Moving it saves nothing"
    if full <= cost:
        return (
            f"{count} of {full:,} bytes. Moving it alone saves nothing: the gateway takes {cost:,}"
        )
    return f"{count} of {full:,} bytes. Moving it saves {full - cost:,} bytes of each request"


def _without_values(entry: Mapping[str, object]) -> dict[str, object]:
    return {k: dict.fromkeys(v, "...") if isinstance(v, dict) else v for k, v in entry.items()}
