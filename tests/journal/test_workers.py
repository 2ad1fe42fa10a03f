"""Several workers on one journal: what they share, and what they forget."""

import os
import random
import time

import pytest
import sqlalchemy

from palette.journal import Journal, learning
from palette.journal.report import report
from tests.helpers import CATALOGUE, python, wait_until
from tests.journal.helpers import ask, new_palette, teach, tenant

WORKER = """
import sys
from palette import Palette
from palette.journal import Journal
from tests.helpers import runtime_with, tool

runtime = runtime_with(tool("resize"))
with Palette(runtime) as palette, Journal(palette, sys.argv[1]) as journal:
    if sys.argv[2] == "forget":
        journal.forget("acme")
    else:
        palette.search(agent := runtime.agents.create("agent"), sys.argv[2], ["resize"])
        agent.execute_sync("resize", {})
"""


@pytest.mark.slow
def test_workers_share_what_they_learn_and_what_they_forget(runtime, load, where):
    palette, acme = load(), tenant(runtime, "acme")
    with Journal(palette, where):
        teach(palette, "terminal", "bash", acme)
        assert python("-c", WORKER, where, "thumbnail").stderr == ""
        wait_until(lambda: ask(palette, "thumbnail") == ["resize"])
        assert python("-c", WORKER, where, "forget").stderr == ""
        wait_until(lambda: ask(palette, "terminal", acme) == [])


def test_a_tenant_teaches_only_its_own_agents_and_can_be_forgotten(runtime, load, where):
    palette, acme, other = load(), tenant(runtime, "acme"), tenant(runtime, "other")
    with Journal(palette, where):
        teach(palette, "thumbnail", "resize", acme)
        teach(palette, "terminal", "bash", other)
    with Journal(palette, where) as journal:
        assert [ask(palette, "thumbnail", each) for each in (acme, other, None)] == [
            ["resize"],
            [],
            [],
        ]
        journal.forget(acme)
        assert ask(palette, "thumbnail", acme) == [] and ask(palette, "terminal", other) == ["bash"]
    assert [each["query"] for each in report(where)["led_nowhere"]] == ["terminal"]


def test_a_function_may_name_the_tenant_and_one_that_raises_teaches_nobody(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db", tenant=lambda agent: agent.context["org"]):
        teach(palette, "thumbnail", "resize", context={"org": 1})
        teach(palette, "thumbnail", "bash", context={})
        answers = [ask(palette, "thumbnail", context=c) for c in ({"org": 1}, {"org": 2}, {})]
        assert answers == [["resize"], [], []]


def test_a_conversation_under_way_does_not_bring_back_what_was_forgotten(runtime, load, tmp_path):
    palette, acme = load(), tenant(runtime, "acme")
    with Journal(palette, tmp_path / "db") as journal:
        palette.search(user := runtime.agents.create("user", acme), "merger")
        journal.forget("acme")
        palette.search(user, "scale image")
        user.execute_sync("resize", {})
    assert b"merger" not in (tmp_path / "db").read_bytes()


def by_context(agent):
    return agent.context


def stored_text(where):
    engine = sqlalchemy.create_engine(
        where.replace("postgresql:", "postgresql+psycopg:")
        if "://" in where
        else f"sqlite:///{where}"
    )
    with engine.connect() as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        return str([connection.exec_driver_sql(f"SELECT * FROM {each}").all() for each in tables])


@pytest.mark.parametrize("declares_tenant", [False, True])
def test_forget_covers_all_below_a_tenants_agent_and_counts_the_rows(
    runtime, load, where, declares_tenant
):
    acme = runtime.agents.create("acme", tenant="Acme Inc." if declares_tenant else None)
    with Journal(palette := load(), where) as journal:
        teach(palette, "merger", "resize", acme)
        teach(palette, "merger", "bash", runtime.agents.create("sales", acme))
        teach(palette, "thumbnail", "resize", runtime.agents.create("globex"))
        assert [journal.forget(acme), journal.forget(acme)] == [6, 0]
    assert "merger" not in stored_text(where) and "thumbnail" in stored_text(where)


@pytest.mark.parametrize("parent", [None, "shop"])
@pytest.mark.parametrize("by_id", [False, True])
def test_forget_deletes_the_queries_of_an_agent_without_a_tenant(where, parent, by_id):
    def person(palette, id):
        agents = palette.runtime.agents
        if parent and parent not in agents:
            agents.create(parent)
        return agents.create(id, parent)

    with Journal(earlier := new_palette(), where):
        for id, query in (("ann", "scale the x-ray of Ann Miller"), ("bob", "scale a thumbnail")):
            earlier.search(agent := person(earlier, id), query)
            assert not agent.execute_sync("resize").is_error
    with Journal(one := new_palette(), where) as journal, Journal(two := new_palette(), where):
        two.search(person(two, "ann"), "mail Ann Miller")
        assert journal.forget("ann" if by_id else person(one, "ann")) >= 2
    assert "Miller" not in stored_text(where)
    assert "thumbnail" in stored_text(where)


def test_forget_refuses_one_member_of_a_tenant(runtime, load, tmp_path):
    user = runtime.agents.create("user", runtime.agents.create("acme", tenant="acme"))
    with Journal(load(), tmp_path / "db") as journal, pytest.raises(ValueError, match="'acme'"):
        journal.forget(user)


def test_another_worker_writes_no_forgotten_query_back(where):
    one, two = new_palette(), new_palette()
    with Journal(one, where) as journal, Journal(two, where):
        two.search(user := two.runtime.agents.create("user", tenant="acme"), "scale merger")
        journal.forget("acme")
        user.execute_sync("resize", {})
        teach(two, "thumbnail", "resize", tenant="acme")
    assert "merger" not in stored_text(where) and "thumbnail" in stored_text(where)


@pytest.mark.parametrize("first_to_write", [0, 1])
def test_credit_follows_a_conversation_across_workers(where, first_to_write):
    palettes = new_palette(), new_palette()
    journals = [Journal(each, where, conversation=lambda agent: "chat") for each in palettes]
    searcher, caller = (each.runtime.agents.create("request") for each in palettes)
    palettes[0].search(searcher, "scale thumbnail")
    palettes[1].unlock(caller, ["resize"])
    caller.execute_sync("resize", {})
    journals.pop(first_to_write).close()
    journals.pop().close()
    assert (report(where)["conversations"], report(where)["share_led_to_call"]) == (1, 1)
    with Journal(palettes[0], where):
        assert ask(palettes[0], "thumbnail") == ["resize"]


def test_a_forked_worker_records(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db") as journal:
        if not (child := os.fork()):
            try:
                teach(palette, "thumbnail", "resize")
                journal.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert report(tmp_path / "db")["searches"] == 2


@pytest.mark.parametrize("seed", range(4))
def test_a_running_a_second_and_a_reopened_journal_rank_alike(where, seed, monkeypatch):
    chance, clock = random.Random(seed), [time.time()]
    monkeypatch.setattr(learning, "MAX_QUERIES", 25)
    monkeypatch.setattr(time, "time", lambda: clock.append(clock.pop() + 0.001) or clock[0])
    words, tenants = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"], ["acme", "globex"]
    queries = [" ".join(chance.sample(words, chance.randint(1, 3))) for _ in range(40)]
    palettes = [new_palette() for _ in range(3)]
    options = {"keep_days": 1, "conversation": by_context}
    with (
        Journal(palettes[0], where, **options) as one,
        Journal(palettes[1], where, **options) as two,
    ):
        for _ in range(200):
            palette, action = chance.choice(palettes[:2]), chance.random()
            if action < 0.9:
                whose = {"tenant": chance.choice(tenants), "context": chance.randrange(30)}
                teach(palette, chance.choice(queries), chance.choice([*CATALOGUE]), **whose)
            elif action < 0.98:
                chance.choice([one, two]).forget(chance.choice(["acme", *["nobody"] * 3]))
            else:
                clock[0] += 0.4 * 86_400

        def rankings(palette):
            return [ask(palette, query, tenant=name) for query in words for name in tenants]

        for journal in (one, two, one):
            journal.forget("nobody")  # this waits for the database
        with Journal(palettes[2], where, **options):
            for journal in (one, two):
                journal.forget("nobody")
            assert rankings(palettes[0]) == rankings(palettes[1]) == rankings(palettes[2])
            assert any(rankings(palettes[2]))
