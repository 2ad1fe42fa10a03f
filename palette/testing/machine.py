"""A Hypothesis state machine that takes random steps on a host.

Each rule is one step of a `Trial`, which then compares the host with the reference model.
"""

from collections.abc import Callable, Sequence
from itertools import count

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from palette.manager import Palette, PaletteConfig
from palette.testing.driver import Driver, RuntimeDriver
from palette.testing.trial import BASELINE, NAMES, Trial

CONFIGS = tuple(
    PaletteConfig(enforce=enforce, share_with_ancestors=share)
    for enforce in (True, False)
    for share in (True, False)
)

_MAX_AGENTS = 6
_picks = st.integers(0, _MAX_AGENTS - 1)
_names = st.sampled_from(NAMES)


def state_machine(
    driver: Callable[[Palette], Driver] = RuntimeDriver, configs: Sequence[PaletteConfig] = CONFIGS
) -> type[RuleBasedStateMachine]:
    """Return a Hypothesis state machine for `driver`. pytest can run its `TestCase` attribute."""
    when_loaded = precondition(lambda machine: machine.trial.model.loaded)
    # A per-request host stores its unlocks itself, where no release, reload or unload affects them.
    when_agents_persist = precondition(lambda machine: not machine.trial.per_request)

    class Hierarchy(RuleBasedStateMachine):
        @initialize(config=st.sampled_from(configs))
        def start(self, config: PaletteConfig) -> None:
            self.ids = (f"agent{number}" for number in count())
            self.trial = Trial(driver, config)
            for pick in (None, 0, 0):
                self.create(pick)

        def teardown(self) -> None:
            if hasattr(self, "trial"):
                self.trial.close()

        def agent(self, pick: int) -> str:
            if not self.trial.model.agents:
                self.create(None)
            ids = [*self.trial.model.agents]
            return ids[pick % len(ids)]

        @rule(pick=st.none() | _picks)
        def create(self, pick: int | None) -> None:
            if self.trial.fixed and not self.trial.model.loaded:
                # A fixed list that is built without the palette would never get `tool_search`.
                self.trial.set_loaded(True)
            if len(self.trial.model.agents) < _MAX_AGENTS:
                self.trial.create(next(self.ids), None if pick is None else self.agent(pick))

        @rule(pick=_picks)
        def dispose(self, pick: int) -> None:
            self.trial.dispose(self.agent(pick))

        @when_loaded
        @rule(pick=_picks, names=st.lists(_names, min_size=1, max_size=3))
        def search(self, pick: int, names: list[str]) -> None:
            for name in names:
                self.trial.search(self.agent(pick), name)

        @rule(pick=_picks, name=_names)
        def call(self, pick: int, name: str) -> None:
            self.trial.call(self.agent(pick), name)

        @when_loaded
        @when_agents_persist
        @rule(pick=_picks, name=_names)
        def release(self, pick: int, name: str) -> None:
            self.trial.release(self.agent(pick), name)

        @rule(pick=_picks, name=_names)
        def forbid(self, pick: int, name: str) -> None:
            self.trial.forbid(self.agent(pick), name)

        @rule(pick=_picks, name=_names)
        def register_local(self, pick: int, name: str) -> None:
            id = self.agent(pick)
            if name not in self.trial.model.agents[id].local:
                self.trial.register_local(id, name)

        @rule(pick=_picks, name=_names)
        def register_scoped(self, pick: int, name: str) -> None:
            id = self.agent(pick)
            if name not in self.trial.model.agents[id].scoped:
                self.trial.register_scoped(id, name)

        @rule(name=_names.filter(lambda name: name != BASELINE))
        def register_or_remove(self, name: str) -> None:
            if name in self.trial.model.tools:
                self.trial.unregister(name)
            else:
                self.trial.register(name)

        @when_loaded
        @when_agents_persist
        @rule(config=st.sampled_from(configs), baseline=st.booleans(), keep_unlocks=st.booleans())
        def reload(self, config: PaletteConfig, baseline: bool, keep_unlocks: bool) -> None:
            settings = dict(config) | {"always_visible": [BASELINE] if baseline else []}
            self.trial.reload(keep_unlocks, **settings)

        @when_agents_persist
        @rule()
        def load_or_unload(self) -> None:
            self.trial.set_loaded(not self.trial.model.loaded)

    return Hierarchy
