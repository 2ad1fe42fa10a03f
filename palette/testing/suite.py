"""The tests that every host should pass."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import ClassVar

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from palette.manager import PaletteConfig
from palette.runtime import Ask
from palette.testing.driver import Driver
from palette.testing.machine import CONFIGS, state_machine
from palette.testing.trial import BASELINE, LATE, Trial

_PARENTS = {"root": None, "a": "root", "b": "root", "a1": "a", "b1": "b", "other": None}
_EVERYONE = " ".join(_PARENTS)


class IsolationSuite:
    """Subclass it as `Test...`, and set `driver` to your `Driver` class.

    Each test starts from root/a/a1, root/b/b1 and a second root, `other`. After every step, what
    each agent sees is compared with a reference model.
    """

    driver: ClassVar[type[Driver]]
    configs: ClassVar[Sequence[PaletteConfig]] = CONFIGS
    """Each test runs under each of these. Vary only `enforce` and `share_with_ancestors`."""
    histories: ClassVar[int] = 25
    """How many random sequences of steps to test."""

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """Parametrize each test with `configs`. pytest calls this hook."""
        if "trial" in metafunc.fixturenames:
            ids = [f"enforce={c.enforce},share={c.share_with_ancestors}" for c in self.configs]
            metafunc.parametrize("trial", self.configs, ids=ids, indirect=True)

    @pytest.fixture
    def trial(self, request: pytest.FixtureRequest) -> Iterator[Trial]:
        """The fixture that holds a fresh palette and driver for one test."""
        with closing(Trial(self.driver, request.param)) as trial:
            for id, parent in _PARENTS.items():
                trial.create(id, parent)
            yield trial

    def test_every_agent_starts_from_the_baseline(self, trial: Trial) -> None:
        trial.expect(BASELINE, seen_by=_EVERYONE)
        trial.expect("alpha", seen_by="")

    def test_roots_are_independent(self, trial: Trial) -> None:
        trial.search("other", "alpha")
        trial.expect("alpha", seen_by="other")

    def test_a_sibling_gains_nothing(self, trial: Trial) -> None:
        trial.search("a", "alpha")
        trial.expect("alpha", seen_by=_shared(trial, "a", "root"))

    def test_cousins_keep_their_own_tools(self, trial: Trial) -> None:
        trial.search("a1", "alpha")
        trial.search("b1", "bravo")
        trial.expect("alpha", seen_by=_shared(trial, "a1", "a root"))
        trial.expect("bravo", seen_by=_shared(trial, "b1", "b root"))

    def test_children_and_grandchildren_inherit_no_unlock(self, trial: Trial) -> None:
        trial.search("root", "alpha")
        trial.create("c", "root")
        trial.expect("alpha", seen_by="root")

    def test_ancestors_stay_wide_enough_for_a_descendant(self, trial: Trial) -> None:
        trial.search("a1", "alpha")
        if not trial.per_request:
            trial.release("a", "alpha")
            trial.release("root", "alpha")
        trial.expect("alpha", seen_by="a1")

    def test_a_local_tool_stays_with_its_agent(self, trial: Trial) -> None:
        trial.register_local("a", LATE)
        trial.search("a1", LATE)
        trial.expect(LATE, seen_by="a")

    def test_no_search_unlocks_a_forbidden_tool(self, trial: Trial) -> None:
        trial.forbid("a", "alpha")
        trial.search("a1" if trial.sub_agents else "a", "alpha")
        trial.expect("alpha", seen_by="")
        trial.search("b", "alpha")
        trial.expect("alpha", seen_by=_shared(trial, "b", "root"))

    def test_a_new_agents_catalog_names_only_what_it_may_use(self, trial: Trial) -> None:
        trial.forbid("a", "alpha")
        trial.register_scoped("b", LATE)
        for parent in ("b", "a", "other"):
            trial.create(f"{parent}2", parent)

    def test_a_late_tool_is_hidden_then_found_and_may_come_back(self, trial: Trial) -> None:
        trial.register(LATE)
        trial.expect(LATE, seen_by="")
        trial.search("other", LATE)
        trial.unregister(LATE)
        trial.expect(LATE, seen_by="")
        trial.register(LATE)
        trial.expect(LATE, seen_by="other")

    def test_a_disposed_agent_leaves_nothing_to_one_with_its_id(self, trial: Trial) -> None:
        trial.search("a1", "alpha")
        trial.dispose("a1")
        trial.create("a1", "a")
        trial.expect("alpha", seen_by="")

    def test_an_ancestor_keeps_only_what_it_has_called(self, trial: Trial) -> None:
        for name in ("alpha", "bravo"):
            trial.search("a1", name)
        trial.call("root", "alpha")
        trial.dispose("a1")
        trial.expect("alpha", seen_by=_shared(trial, "", "root"))
        trial.expect("bravo", seen_by="")

    def test_disposing_a_parent_ends_its_descendants(self, trial: Trial) -> None:
        trial.dispose("root")
        trial.expect(BASELINE, seen_by="other" if trial.sub_agents else "a b a1 b1 other")

    def test_a_reload_keeps_or_drops_unlocks_as_asked(self, trial: Trial) -> None:
        trial.search("other", "alpha")
        trial.reload(keep_unlocks=True, always_visible=["bravo"])
        trial.expect("alpha", seen_by="other")
        trial.expect("bravo", seen_by=_EVERYONE)
        trial.reload(keep_unlocks=False)
        trial.expect("alpha", seen_by="other" if trial.per_request else "")

    def test_unloading_lifts_the_palette_but_not_the_hosts_rules(self, trial: Trial) -> None:
        trial.forbid("a", "alpha")
        trial.set_loaded(False)
        trial.expect("bravo", seen_by=_EVERYONE)
        trial.expect("alpha", seen_by="root b b1 other" + ("" if trial.sub_agents else " a1"))

    def test_a_scoped_tool_stays_below_its_scope(self, trial: Trial) -> None:
        trial.register_scoped("a", LATE)
        for id in ("a1", "a", "b", "other"):
            trial.search(id, LATE)
        trial.expect(LATE, seen_by="a a1" if trial.sub_agents else "a")

    def test_scopes_keep_tools_of_one_name_apart(self, trial: Trial) -> None:
        for id in ("a", "b"):
            trial.register_scoped(id, "alpha")
        for id in ("a", "b", "other"):
            trial.search(id, "alpha")
        trial.expect("alpha", seen_by="a b other")

    def test_an_approval_runs_its_own_call_once_and_no_other(self, trial: Trial) -> None:
        if self.driver.call_and_decide is Driver.call_and_decide:
            pytest.skip("The driver has no call_and_decide().")
        trial.search("other", "alpha")
        for approve in (False, True, False):
            trial.call_and_decide("other", "alpha", approve)

    def test_a_call_that_nobody_has_approved_does_not_run(self, trial: Trial) -> None:
        trial.call_against_guard("other", BASELINE, Ask("The suite asks."))

    def test_a_call_that_a_guard_denies_does_not_run(self, trial: Trial) -> None:
        trial.call_against_guard("other", BASELINE, "The suite denies it.")

    def test_requests_at_the_same_time_stay_apart(self, trial: Trial) -> None:
        trial.create("third", None)
        trial.search_together({"root": "alpha", "other": "bravo", "third": "charlie"})
        trial.call_together({"root": "alpha", "other": "bravo", "third": "charlie"})
        trial.call_together({"root": "bravo", "other": "charlie", "third": BASELINE})
        trial.expect("alpha", seen_by="root")

    def test_random_histories_agree_with_the_model(self) -> None:
        seeded = settings(
            max_examples=self.histories,
            stateful_step_count=25,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        run_state_machine_as_test(state_machine(self.driver, self.configs), settings=seeded)


def _shared(trial: Trial, own: str, ancestors: str) -> str:
    """Return who should see an unlock: `own`, plus `ancestors` if this host shares unlocks."""
    has_lasting_ancestors = trial.sub_agents and not trial.per_request
    shares = has_lasting_ancestors and trial.model.config.share_with_ancestors
    return f"{own} {ancestors}" if shares else own
