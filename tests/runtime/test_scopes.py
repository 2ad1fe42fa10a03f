import gc
import weakref

import pytest

from palette import PaletteConfig, ToolRuntime
from palette.search.semantic import SemanticRanker
from tests.helpers import CATALOGUE, found, sees, tool


@pytest.fixture
def tenants(runtime):
    root = runtime.agents.create("root")
    for name in ("acme", "globex"):
        runtime.agents.create(f"{name}-chat", runtime.agents.create(name, root))
    runtime.register(tool("payroll", "Pay the wages.", group="hr"), scope="acme")


class Substring:
    def __init__(self):
        self.texts = {}

    def update(self, added, removed):
        kept = {name: text for name, text in self.texts.items() if name not in removed}
        self.texts = kept | {each.name: each.description for each in added}

    def rank(self, query, allowed):
        return [name for name, text in self.texts.items() if query in text]


def topics(texts):
    return [[float(word in text) for word in ("wages", "stock", "image")] for text in texts]


def test_a_scope_reaches_its_descendants_alone_and_the_nearest_wins(runtime, tenants):
    heard = []
    runtime.signals.tools_changed.connect(lambda _, **names: heard.append(names))
    runtime.register(tool("bash", handler=lambda call: "acme's"), scope="acme")
    assert "payroll" in sees(runtime, "acme-chat")
    assert all("payroll" not in sees(runtime, each) for each in ("root", "globex-chat", None))
    assert runtime.execute_sync("bash", {}, "acme-chat").text == "acme's"
    assert runtime.execute_sync("bash", {}, "globex-chat").text == "ran bash"
    assert heard == []


def test_nobody_else_can_tell_that_a_scoped_tool_exists(runtime, load, tenants):
    palette = load()

    def all_that_globex_learns():
        with runtime.agents.create("probe", "globex") as agent:
            return [
                palette.search(agent, "pay wages payrol shell", ["payroll"], unlock=False),
                palette.catalog(agent),
                palette.hidden(agent),
                palette.explain(agent, "payroll"),
                agent.execute_sync("payroll"),
            ]

    palette.search("acme-chat", "wages")
    with_it = all_that_globex_learns()
    runtime.agents.require("acme").dispose()
    assert all_that_globex_learns() == with_it


def test_tools_in_one_scope_do_not_affect_the_ranking_in_another(runtime, load, tenants):
    palette = load()
    before = found(palette.search("globex-chat", "image email", unlock=False))
    for word in ("image", "email"):
        handles = [runtime.register(tool(f"t{n}", word), scope="acme") for n in range(30)]
        palette.search("acme-chat", word, unlock=False)
        assert found(palette.search("globex-chat", "image email", unlock=False)) == before
        for handle in handles:
            handle.dispose()


def test_a_scoped_tool_is_hidden_counted_and_shared_up_to_its_scope(runtime, load, tenants):
    palette = load()
    runtime.register(tool("bash", "Acme's shell.", group="hr"), scope="acme")
    assert "hr: bash payroll\nother: book_room post_message resize send_mail" in palette.catalog(
        "acme-chat"
    )
    assert runtime.execute_sync("payroll", {}, "acme-chat").error_code == "not_unlocked"
    result = palette.search("acme-chat", names=["payroll", "bash", "resize"])
    assert (result.visible_global_count, result.hidden_global_count) == (4, 3)
    assert runtime.execute_sync("payroll", {}, "acme-chat").text == "ran payroll"
    assert palette.unlocked("acme") == ["payroll", "bash", "resize"]
    assert palette.unlocked("root") == ["resize"]


def test_a_resumed_name_that_is_not_registered_yet_stays_with_its_agent(load, tenants):
    palette = load()
    palette.restore("acme-chat", ["late"])
    assert (palette.unlocked("acme-chat"), palette.unlocked("root")) == (["late"], [])


def test_an_ancestors_restrictions_apply_to_scoped_tools(runtime, load, tenants):
    runtime.restrict("root", deny=["pay*"])
    assert found(load().search("acme-chat", "wages")) == []
    assert runtime.execute_sync("payroll", {}, "acme-chat").error_code == "unknown_tool"


def test_a_tool_that_is_not_inherited_does_not_shadow_for_descendants(runtime, tenants):
    runtime.register(tool("bash", handler=lambda call: "mine"), scope="acme", inherited=False)
    results = [runtime.execute_sync("bash", {}, id).text for id in ("acme", "acme-chat")]
    assert results == ["mine", "ran bash"]


@pytest.mark.parametrize("ranker", [lambda: "lexical", Substring, lambda: SemanticRanker(topics)])
def test_every_ranker_separates_tools_with_the_same_name_and_follows_changes(
    runtime, load, tenants, ranker
):
    palette = load(ranker=ranker())
    runtime.register(tool("payroll", "Count the stock."), scope="globex")
    runtime.register(tool("resize", "Count the stock again."), scope="globex")

    def search(agent, query):
        return sorted(found(palette.search(agent, query, unlock=False)))

    assert (search("acme-chat", "wages"), search("acme-chat", "stock")) == (["payroll"], [])
    assert (search("globex-chat", "wages"), search("globex-chat", "image")) == ([], [])
    assert search("globex-chat", "stock") == ["payroll", "resize"]
    with runtime.register(tool("count", "Take stock."), scope="acme"):
        assert search("acme-chat", "stock") == ["count"]
    assert search("acme-chat", "stock") == []


def test_scopes_with_the_same_definitions_share_an_index_until_one_changes(runtime, load):
    palette = load(ranker=(ranker := Substring()))
    for id in "abc":
        runtime.register(tool("payroll", "Pay the wages."), scope=runtime.agents.create(id))
        assert found(palette.search(id, "wages", unlock=False)) == ["payroll"]
    assert [*ranker.texts.values()].count("Pay the wages.") == 1
    runtime.register(tool("bonus", "More wages."), scope="a")
    assert sorted(found(palette.search("a", "wages"))) == ["bonus", "payroll"]
    assert found(palette.search("b", "wages")) == ["payroll"]


def test_a_scope_ends_with_its_agent(runtime, load):
    palette = load()
    with runtime.agents.create("brief") as agent:
        runtime.register(scoped := tool("payroll", "Pay the wages."), scope=agent)
        palette.search(agent, "wages")
    scoped = weakref.ref(scoped)
    gc.collect()
    assert scoped() is None
    assert runtime.get("payroll", runtime.agents.create("brief")) is None


def test_setup_lets_always_visible_name_a_scoped_tool(runtime, load):
    load(always_visible=["payroll"])
    agent = runtime.agents.create(
        "acme", setup=lambda a: runtime.register(tool("payroll"), scope=a)
    )
    assert sees(runtime, agent) == ["payroll", "tool_search"]
    with pytest.raises(ValueError, match="not registered: payroll"):
        runtime.agents.create("globex")


@pytest.mark.parametrize(
    "where", [{"scope": "acme"}, {"scope": "gone"}, {"scope": "root", "agent": "root"}]
)
def test_a_mistaken_registration_adds_nothing(runtime, tenants, where):
    with pytest.raises(ValueError):
        runtime.register(tool("payroll"), **where)
    assert runtime.get("payroll", "root") is None


def test_search_explain_and_counts_agree_with_a_request_filter(runtime, load, agent):
    palette = load()
    runtime.filter_requests(lambda agent, name: name not in ("bash", "read"))
    result = palette.search(agent, "shell file", ["bash"])
    assert (result.matches, result.already_loaded, result.unknown) == ([], [], ["bash"])
    assert palette.catalog(agent).endswith("other: book_room post_message resize send_mail")
    assert "bash" not in [each.name for each in palette.hidden(agent)]
    assert palette.explain(agent, "read").status == "filtered"
    assert agent.execute_sync("bash").error_code == "unknown_tool"
    palette.unlock(agent, ["bash"])
    assert agent.execute_sync("bash").text == "ran bash" and "bash" not in sees(runtime, agent)


def test_a_match_that_is_forbidden_after_ranking_is_not_unlocked(runtime, load, agent):
    class Meddling(Substring):
        def rank(self, query, allowed):
            yield "bash"
            runtime.restrict(agent, deny=["bash"])

    palette = load()
    palette.reload(PaletteConfig(ranker=Meddling()))
    assert found(palette.search(agent, "shell")) == [] == palette.unlocked(agent)


def test_a_tool_that_replaces_an_exempt_one_is_counted_once_where_it_is_shadowed(
    runtime, load, agent
):
    runtime.register(tool("report", exempt=True)).dispose()
    runtime.register(tool("report"))
    runtime.register(tool("report"), scope=agent)
    palette = load()
    result = palette.search(agent, "report", unlock=False)
    assert result.hidden_global_count == len(palette.hidden(agent))


def test_agents_with_different_filter_keys_share_no_counts(runtime, load, family):
    palette, (_, a, b) = load(), family
    runtime.register(tool("payroll", group="salaries"))
    runtime.filter_requests(
        lambda agent, name: agent is a or name != "payroll", cache_key=lambda agent: agent is a
    )
    assert "salaries" in palette.catalog(a)
    assert "salaries" not in palette.catalog(b)


def test_a_disposed_or_foreign_agent_cannot_act_as_one_with_the_same_id(runtime):
    old = runtime.agents.create("user")
    old.dispose()
    new = runtime.agents.create("user")
    runtime.register(tool("payroll"), new)
    for other in (old, ToolRuntime().agents.create("user")):
        assert other not in runtime.agents
        assert runtime.execute_sync("payroll", {}, other).error_code == "unknown_tool"


def test_a_tool_that_is_forbidden_while_a_search_ranks_is_not_named(runtime, load, agent):
    class Ranker:
        def update(self, added, removed): ...

        def rank(self, query, allowed):
            names = [*filter(allowed, CATALOGUE)]
            runtime.restrict(agent, deny=["bash"])
            return names

    palette = load(ranker=Ranker(), always_visible=[])
    names = found(palette.search(agent, "anything"))
    assert "resize" in names
    assert "bash" not in [*names, *palette.unlocked(agent)]


def test_the_decorator_takes_a_scope(runtime, tenants):
    @runtime.tool(scope="globex")
    def bonus(): ...

    assert runtime.get("bonus", "globex-chat") and not runtime.get("bonus", "acme-chat")


def test_a_search_ignores_the_description_of_a_same_named_tool_in_another_scope(
    runtime, load, tenants
):
    runtime.register(tool("payroll", "Print the bonus slips.", group="hr"), scope="globex")
    palette = load()
    assert found(palette.search("acme-chat", "wages", unlock=False)) == ["payroll"]
    assert found(palette.search("globex-chat", "wages", unlock=False)) == []
    assert found(palette.search("globex-chat", "bonus", unlock=False)) == ["payroll"]


def test_suggestions_leave_out_filtered_tools_and_other_scopes(runtime, tenants):
    assert "payroll" in runtime.execute_sync("pay_roll", {}, "acme-chat").text
    assert "payroll" not in runtime.execute_sync("pay_roll", {}, "globex-chat").text
    runtime.filter_requests(lambda agent, name: name != "payroll")
    assert "payroll" not in runtime.execute_sync("pay_roll", {}, "acme-chat").text
