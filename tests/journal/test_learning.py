"""What a journal learns from searches and calls."""

import pytest

from palette import ToolError
from palette.journal import Journal, learning
from palette.search.semantic import SemanticRanker
from tests.helpers import found, tool
from tests.journal.helpers import ask, teach


class Nothing:
    def update(self, added, removed): ...

    def rank(self, query, allowed):
        return ["bash"]


def by_length(texts):
    return [[1, len(text)] for text in texts]


@pytest.mark.parametrize("ranker", [lambda: "lexical", Nothing, lambda: SemanticRanker(by_length)])
def test_every_ranker_learns_live_and_after_a_restart(load, where, ranker):
    palette = load(ranker=ranker())
    before = ask(palette, "make a thumbnail")
    with Journal(palette, where):
        teach(palette, "make a thumbnail", "resize")
        assert ask(palette, "making thumbnails")[0] == "resize"
    assert ask(palette, "make a thumbnail") == before
    with Journal(palette, where):
        assert ask(palette, "make a thumbnail")[0] == "resize"
    with Journal(palette, where, learn=False):
        assert ask(palette, "make a thumbnail") == before


def test_a_lesson_from_a_dissimilar_query_never_displaces_the_best_match(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        for _ in range(50):
            teach(palette, "email a small thumbnail", "resize")
        assert ask(palette, "deliver email") == ["send_mail", "resize"]


def test_a_query_follows_what_it_has_led_to_lately(load, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        for name in ["resize"] * 50 + ["bash"] * 3:
            teach(palette, "thumbnail", name)
        assert ask(palette, "thumbnail")[0] == "bash"


def test_credit_goes_to_the_finding_query_and_the_fruitless_ones_before(
    runtime, load, agent, where
):
    def fail(call):
        raise ToolError("no")

    runtime.register(tool("broken", "Always fails.", fail))
    with Journal(palette := load(), where):
        palette.search(agent, "peek", unlock=False)
        for query in ("thumbnail", "scale image", "always fails"):
            palette.search(agent, query)
        for name in ("resize", "broken", "read"):
            agent.execute_sync(name, {})
        assert ask(palette, "thumbnail") == ["resize"] and ask(palette, "peek") == []
        asker = runtime.agents.create("other")
        result = palette.search(asker, "always fails")
        assert found(result) == ["broken"] and not result.already_loaded


def test_named_tools_stay_first_and_restrictions_hold(runtime, load, agent, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        teach(palette, "like send_mail zebra", "resize")
        assert ask(palette, "like send_mail zebra")[:2] == ["send_mail", "resize"]
        runtime.restrict(agent, deny=["resize"])
        text = palette.search(agent, "like send_mail").text
        assert "resize" not in text and "zebra" not in text


def test_two_searches_before_two_calls_each_learn_their_own_tool(load, agent, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        for query in ("deliver email", "scale image"):
            palette.search(agent, query)
        for name in ("resize", "send_mail"):
            agent.execute_sync(name, {})
        assert ask(palette, "deliver email") == ["send_mail"]


def test_a_wrong_lesson_that_use_has_corrected_stays_corrected(load, where):
    with Journal(palette := load(), where):
        for name in ["bash"] * 2 + ["resize"] * 50:
            teach(palette, "scale an image", name)
    with Journal(palette, where):
        assert ask(palette, "scale an image")[0] == "resize"


def test_a_conversation_has_one_vote_for_a_query(load, agent, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        for _ in range(3):
            teach(palette, "thumbnail", "resize")
        for name in ["bash", "send_mail", "book_room"] * 5:
            palette.search(agent, "thumbnail")
            palette.search(agent, names=[name])
            agent.execute_sync(name, {})
        assert ask(palette, "thumbnail")[0] == "resize"


def test_one_conversation_cannot_flush_what_others_taught(load, agent, tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "MAX_QUERIES", 20)
    with Journal(palette := load(), tmp_path / "db"):
        teach(palette, "thumbnail", "resize")
        for number in range(40):
            palette.search(agent, f"shell w{number}x")
            agent.execute_sync("bash", {})
    with Journal(palette, tmp_path / "db"):
        assert ask(palette, "thumbnail") == ["resize"]


def test_a_load_by_name_credits_no_query_that_already_led_to_a_call(load, agent, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        palette.search(agent, "zebra")
        palette.search(agent, "scale thumbnail")
        agent.execute_sync("resize", {})
        palette.search(agent, names=["bash"])
        agent.execute_sync("bash", {})
        assert ask(palette, "thumbnail") == ask(palette, "zebra") == ["resize"]


def test_credit_stops_at_an_earlier_query_that_already_led_to_a_call(load, agent, tmp_path):
    with Journal(palette := load(), tmp_path / "db"):
        palette.search(agent, "shell zebra")
        palette.search(agent, "deliver email")
        palette.search(agent, "thumbnail")
        palette.search(agent, "reserve room")
        for name in ("send_mail", "book_room"):
            agent.execute_sync(name, {})
        assert ask(palette, "thumbnail") == ["book_room"] and "book_room" not in ask(
            palette, "zebra"
        )


def test_an_agents_id_is_not_taken_for_the_tenant_of_that_name(runtime, load, tmp_path):
    user = runtime.agents.create("42")
    with Journal(palette := load(), tmp_path / "db"):
        teach(palette, "thumbnail", "resize", user)
        teach(palette, "terminal", "bash", tenant="42")
        assert ask(palette, "thumbnail", tenant="42") == ask(palette, "terminal", user) == []
        assert ask(palette, "thumbnail", user) == ["resize"]
