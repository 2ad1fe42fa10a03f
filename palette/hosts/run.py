"""Represents one run of a framework's agent as an agent of the runtime.

A run lasts from the framework's input to its answer, its error or its pause. If it starts inside a
tool call, its agent is a child of the calling agent, so that restrictions and scopes reach
sub-agents. Otherwise its agent is a child of the adapter's `parent`.

The agent is disposed when the run ends. The unlocks and approval requests that the next run needs
are in the run's record, a JSON dict that the adapter stores with the framework's history.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any
from uuid import uuid4

from palette import Agent, Session, ToolSchema
from palette.hosts.adapter import Adapter
from palette.hosts.approvals import RunApprovals
from palette.hosts.boundary import Boundary
from palette.hosts.calls import Calls

_CATALOG = "catalog"

_entered_run: ContextVar["Run | None"] = ContextVar("entered", default=None)


class Run:
    """One run, with its own agent in the runtime. Call `close()` however the run ends.

    Args:
        adapter: The adapter's settings.
        name: The prefix of the agent's id.
        context: The framework's context or dependencies, which become `call.context`.
        tools: The framework tools. They are hidden and searchable in this run only.
        records: What `record()` returned in earlier runs of this conversation. Pass them all.
        history: The name and arguments of each earlier call. If there is no record, as when a chat
            UI has stripped it, the unlocks are recovered from these calls.
        enclosing: The run whose tool call starts this run, if that run cannot use `enter()`.
        beside: The run that handed off to this run. Both get the same parent.

    Attributes:
        agent: The run's agent.
        boundary: Rewrites the requests to the model, and its replies.
        calls: Executes the run's calls.
        approvals: The run's approval requests, which take the answers.

    Raises:
        ValueError: The parent is not alive, the run starts below another parent or tenant than
            its own, or Code Mode would leave it no tools.
    """

    def __init__(
        self,
        adapter: Adapter,
        name: str | None = None,
        *,
        context: Any = None,
        tools: Iterable[ToolSchema] = (),
        records: Iterable[Any] = (),
        history: Iterable[tuple[str, Any]] = (),
        enclosing: "Run | None" = None,
        beside: "Run | None" = None,
    ) -> None:
        self._adapter, self._runtime = adapter, adapter.palette.runtime
        self._started_in = self._runtime.current_call
        newest_first = sorted(filter(_is_record, records), key=lambda r: -r["revision"])
        self._stored_catalog = next(filter(None, (r.get(_CATALOG) for r in newest_first)), None)
        self._last_record: Mapping[str, Any] = (
            {**newest_first[0], _CATALOG: self._stored_catalog} if newest_first else {}
        )
        self.calls = Calls(self, self._runtime, adapter.pauses)

        def prepare(agent: Agent) -> None:
            # Records of version 1 had no "version" key.
            state = {"version": 1, **self._last_record} if self._last_record else None
            calls = [] if self._last_record else [*history]
            self.agent = agent
            self.approvals = RunApprovals(agent, adapter.pauses, self._last_record)
            self.boundary = Boundary(adapter, agent, state, calls, self.calls.end_turn)
            self.boundary.offer(tools)
            for pause in adapter.pauses:
                self._runtime.pause_on(pause, agent)

        id = f"{name or 'agent'}:run-{uuid4().hex[:12]}"
        parent = self._parent(beside.agent.parent if beside else self._caller(enclosing), context)
        programs = adapter._program_patterns()  # noqa: SLF001
        self._runtime.agents.create(
            id,
            parent,
            tenant=self._tenant(parent, context),
            context=context,
            programs=programs,
            setup=prepare,
            is_run=True,
        )
        try:
            if adapter.setup:
                adapter.setup(self.agent)
            self._check_programs()
        except BaseException:
            self.close()
            raise

    @property
    def session(self) -> Session:
        """The run's session."""
        return self.boundary.session

    @property
    def has_hooks(self) -> bool:
        """Whether a guard or a wrapper must see this run's calls. True once it has ended."""
        with self._runtime.batch():
            runtime, agent = self._runtime, self.agent
            return not agent.alive or runtime.is_guarded(agent) or runtime.is_wrapped(agent)

    def enter(self) -> ExitStack:
        """Make this run the parent of any run that starts later in the current task.

        Use it around a tool call that does not go through `calls.run`.

        Returns:
            A context manager that undoes it. A task that ends with the call need not use it.
        """
        undo = ExitStack()
        undo.callback(_entered_run.set, _entered_run.get())
        _entered_run.set(self)
        return undo

    def record(self, alone: bool = False) -> dict[str, Any]:
        """Return the session's state with a `revision`, to store with the framework's history.

        Args:
            alone: Whether it will replace the earlier records. Otherwise it has the key `catalog`,
                which is large, only if no earlier record has the same one.
        """
        session = self.session if self.agent.alive else None
        with self._runtime.batch():
            if session and self.agent.alive:
                revision = self._last_record.get("revision", 0) + 1
                self._last_record = {
                    "revision": revision,
                    **session.state(),
                    **self.approvals.dump(),
                }
            record = dict(self._last_record)
            catalog = record.pop(_CATALOG, None)
            if catalog and (alone or catalog != self._stored_catalog):
                record[_CATALOG] = catalog
            if not alone:
                self._stored_catalog = catalog
            return record

    def close(self) -> None:
        """Dispose the agent, which also unregisters the framework tools."""
        self.agent.dispose()

    def _check_programs(self) -> None:
        has_code_mode = self._runtime.get("run_code", self.agent)
        if (
            has_code_mode
            and not self.agent.has_programs
            and not self._runtime.requested(self.agent)
        ):
            raise ValueError(
                "This run would have no tools: Code Mode offers only run_code, and the framework "
                "cannot see a program's calls. Name the tools that programs may call, with the "
                'adapter\'s programs=[patterns], or use mode="both".'
            )

    def _tenant(self, parent: Agent | None, context: Any) -> str | None:
        tenant = self._adapter.tenant
        if not callable(tenant):
            return tenant
        is_sub_agent_without_context = context is None and parent and parent.tenant
        return None if is_sub_agent_without_context else tenant(context)

    def _caller(self, enclosing: "Run | None") -> Agent | None:
        """Return the agent from whose tool this run starts, if there is one."""
        caller = self._started_in.agent if self._started_in else None
        # The innermost caller wins. A run that started within the current runtime call is nested
        # deeper than that call's agent.
        candidates = [
            run.agent
            for run in (enclosing, _entered_run.get())
            if run and run._started_in is self._started_in  # noqa: SLF001
        ]
        caller = max(candidates, key=lambda agent: len([*agent.lineage()]), default=caller)
        is_in_other_runtime = caller and caller.alive and caller not in self._runtime.agents
        return None if is_in_other_runtime else caller

    def _parent(self, caller: Agent | None, context: Any) -> Agent | None:
        """Return the caller, after checking that it is below `parent=`, or else `parent=`."""
        wanted = self._adapter.parent
        is_sub_agent_without_context = caller and context is None
        if wanted is None or (callable(wanted) and is_sub_agent_without_context):
            return caller
        configured_parent = self._runtime.agents.require(
            wanted(context) if callable(wanted) else wanted
        )
        if caller and configured_parent not in caller.lineage():
            raise ValueError(
                f"This run's parent= is {configured_parent.id!r}, but it starts below "
                f"{caller.id!r}, whose tools and rules it would get. "
                "Start it outside that run, or give both one parent."
            )
        return caller or configured_parent


def _is_record(record: Any) -> bool:
    """Tell whether a value is a run's record, and not other data stored under the same key."""
    if not (isinstance(record, Mapping) and isinstance(record.get("revision"), int)):
        return False
    return "version" in record or isinstance(record.get("unlocked"), list)
