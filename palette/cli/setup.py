"""`palette setup`: shows a client's servers, and moves those that the user names."""

import asyncio
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import typer

from palette.cli.savings import measure
from palette.cli.setup_output import (
    print_after_move,
    print_change,
    print_client_notes,
    print_servers,
    say,
)
from palette.files import ChangedMeanwhile
from palette.folders import journal_file
from palette.gateway.setup import (
    Candidate,
    Plan,
    plan_move,
    plan_undo,
    plans_to_undo,
    read_again,
    read_plans,
    survey,
)
from palette.gateway.setup.entry import journal_of
from palette.mcp_apps import Table
from palette.mcp_apps.shell import for_shell

_TRIES = 3


@dataclass
class Setup:
    """One run of the command, with its options."""

    client: str
    file: Path | None
    names: Sequence[str]
    waived_files: Sequence[Path]
    journal: bool | None
    is_dry_run: bool
    _tools: dict[Table, dict[str, list[str]]] = field(default_factory=dict, init=False)
    """The names of the tools of each server that has been started."""

    def move(self) -> None:
        """Move the named or chosen servers. Raises ValueError if one of them cannot move."""
        plans = self._plans()
        print_client_notes(plans[0].client)
        if self.names:
            chosen = _by_table(plans, self.names)
            for plan, names in chosen:
                self._show(plan, names)
        elif self.journal is not None and any(plan.has_gateway for plan in plans):
            chosen = [(plan, []) for plan in plans if plan.has_gateway]
        else:
            for plan in plans:
                self._show(plan, plan.servers)
            chosen = _by_table(plans, self._ask(plans))
        refusals = [refusal for plan, names in chosen for refusal in self._move_table(plan, names)]
        if refusals:
            raise ValueError(" ".join(refusals))

    def undo(self) -> None:
        plans = plans_to_undo(self.client, self.file)
        if unknown := [n for n in self.names if all(n not in p.moved.servers for p in plans)]:
            raise ValueError(f"`palette setup` has moved no server named {unknown[0]!r} here.")
        plans = [p for p in plans if not self.names or p.moved.servers.keys() & set(self.names)]
        for plan in plans:  # check every plan before writing any
            plan_undo(read_again(plan), self.names)
        # Two tables of one file match their backups only if the later move is undone first.
        plans.sort(key=lambda plan: plan.backup.exists() and plan.backup.stat().st_mtime_ns)
        for plan in reversed(plans):
            done = self._apply(plan, lambda fresh: plan_undo(fresh, self.names))
            if done and done.keeps_backup:
                say(f"{done.backup} stays, as it holds something that the config no longer has.")
        journals = {journal_of(plan.present.get(plan.name)) for plan in plans}
        if journal_file().exists():  # the journal may have been switched off after it was used
            journals.add(str(journal_file()))
        for journal in filter(None, journals):
            say(f"The journal of search queries stays in {journal}.")

    def _plans(self) -> list[Plan]:
        if self.waived_files and not self.names:
            raise ValueError("--waive is for the servers that you name. Add --server NAME.")
        for file in self.waived_files:
            if not (file.expanduser().exists() or file.name.startswith("$")):
                raise ValueError(f"--waive names {file}, but there is no such file.")
        all_plans = read_plans(self.client, self.file)
        if plans := [plan for plan in all_plans if plan.servers]:
            return plans
        raise ValueError(f"{all_plans[0].file} has no server to move.")

    def _show(self, plan: Plan, names: Collection[str]) -> None:
        """Print what some servers would gain and lose."""
        startable = [each for name, each in survey(plan).items() if name in names]
        startable = [each for each in startable if self._may_start(each)]
        measured = asyncio.run(measure(plan, startable, cache=bool(self.names)))
        self._tools[plan.table] = tools = {name: each.names for name, each in measured.items()}
        servers = survey(plan, tools)
        print_servers(plan, [servers[name] for name in names], measured)

    def _may_start(self, server: Candidate) -> bool:
        """Return whether a server may be started to measure it: only if the client would too."""
        if self.is_dry_run or server.obstacle or not server.is_approved:
            return False
        is_waived = bool(self.waived_files) and not server.rules_outside(self.waived_files)
        is_wanted = bool(self.names) or not server.has_moved
        return is_wanted and (is_waived or not server.is_blocked)

    def _ask(self, plans: Sequence[Plan]) -> list[str]:
        """Ask which servers to move. Without a terminal, return an empty list."""
        names: list[str] = []
        if _is_terminal() and not self.is_dry_run:
            question = "\nWhich servers should move? Type their names, or nothing for none"
            answer = typer.prompt(question, default="", show_default=False).strip()
            is_one_name = any(answer in plan.servers for plan in plans)
            names = [answer] if is_one_name else answer.replace(",", " ").split()
        if not names:
            say(
                f"\nNothing has changed. To move a server, run: palette setup {self.client} "
                "--server NAME\nIf a file's rules need not hold for it, add: --waive FILE"
            )
        return names

    def _move_table(self, plan: Plan, names: list[str]) -> list[str]:
        """Move the named servers that can move, and return the reason for each that cannot."""
        if names and not (self.file or plan.has_gateway) and plan.is_tracked():
            return [f"git tracks {plan.file}, so it stays as it is, unless --file names it."]
        tools = self._tools.get(plan.table, {})
        servers = survey(plan, tools)
        refusals = {}
        for name in names:
            if reason := self._refusal(servers[name]):
                refusals[name] = reason
        movable = [name for name in names if name not in refusals]

        def fill_in(fresh: Plan) -> None:
            now = survey(fresh, tools)
            if any(name not in now or self._refusal(now[name]) for name in movable):
                raise ValueError(f"{plan.file} has changed meanwhile. Run this again.")
            plan_move(fresh, now, movable, self.waived_files, self.journal)

        if movable or not names:
            self._confirm_trust([name for name in movable if not servers[name].is_approved])
            if done := self._apply(plan, fill_in):
                print_after_move(done)
        return [*refusals.values()]

    def _refusal(self, server: Candidate) -> str | None:
        stays = "is withheld, in whole or in part" if server.has_moved else "stays where it is"
        if server.obstacle and not server.has_moved:
            return f"{server.name} {stays}: {server.obstacle}."
        if rules := server.rules_outside(self.waived_files):
            files = dict.fromkeys(for_shell(["--waive", str(rule.file)]) for rule in rules)
            return (
                f"{server.name} {stays}, as the client could not apply the rules above behind the "
                f"gateway. If they need not hold for it, add: {' '.join(files)}"
            )
        return None

    def _confirm_trust(self, unapproved: list[str]) -> None:
        """Ask the user before moving project servers that the client has not approved.

        A project's config may be untrusted, and the client would ask before running its servers.
        """
        if not unapproved or self.is_dry_run:
            return
        say(f"warning: the client has yet to approve: {', '.join(unapproved)}.", "yellow")
        if not _is_terminal():
            say("So nothing is started now, and the client will ask about the gateway.")
        elif not typer.confirm("Do you trust this project?"):
            raise ValueError("Nothing has changed. Approve its servers in the client first.")

    def _apply(self, plan: Plan, fill_in: Callable[[Plan], None]) -> Plan | None:
        """Reread the plan, fill it in and write it. Return it, or None if nothing was written."""
        for _ in range(_TRIES):  # retry, because Claude Code saves its config very often
            plan = read_again(plan)
            fill_in(plan)
            if not plan.is_change:
                say(f"{plan.file} is set up already. Nothing has changed.")
                return None
            if self.is_dry_run:
                print_change(plan)
                say("This was a dry run, which starts no server. Nothing has changed.")
                return None
            with suppress(ChangedMeanwhile):
                plan.apply()
                print_change(plan)
                say("Restart the client for this to take effect.")
                return plan
        raise ValueError(f"{plan.file} keeps changing. Close its program, and try again.")


def _by_table(plans: Sequence[Plan], names: Sequence[str]) -> list[tuple[Plan, list[str]]]:
    """Assign each server name to the nearest plan that has that server."""
    remaining, chosen = [*dict.fromkeys(names)], []
    for plan in plans:
        if own := [name for name in remaining if name in plan.servers]:
            chosen.append((plan, own))
            remaining = [name for name in remaining if name not in own]
    if remaining:
        known = ", ".join(name for plan in plans for name in plan.servers)
        raise ValueError(f"There is no server named {remaining[0]!r}. The servers are: {known}.")
    return chosen


def _is_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())
