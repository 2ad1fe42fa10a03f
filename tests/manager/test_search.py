import pytest

from tests.helpers import found, sees, tool


async def test_the_value_has_the_documented_shape(runtime, load, agent):
    load()
    result = await runtime.execute("tool_search", {"query": " shell command "}, agent)
    match = {"name": "bash", "description": "Run a shell command."}
    assert result.value == {
        "query": "shell command",
        "matches": [{**match, "enabled": True, "newlyUnlocked": True}],
        "newlyUnlocked": ["bash"],
        "alreadyLoaded": [],
        "unknown": [],
        "visibleGlobalCount": 2,
        "hiddenGlobalCount": 4,
    }
    assert "bash: Run a shell command." in result.text


async def test_a_found_tool_is_appended_and_callable_at_the_next_step(runtime, load, agent):
    load()
    before = runtime.schemas(agent)
    for query in ("mail", "shell"):
        await runtime.execute("tool_search", {"query": query}, agent)
    assert runtime.schemas(agent)[:2] == before
    assert sees(runtime, agent)[2:] == ["send_mail", "bash"]
    assert (await runtime.execute("send_mail", {}, agent)).value == "ran send_mail"


def test_a_preview_changes_nothing(load, family):
    palette = load()
    result = palette.search(family[1], "shell", unlock=False)
    assert [(m.name, m.enabled, m.newly_unlocked) for m in result.matches] == [
        ("bash", False, False)
    ]
    assert [palette.unlocked(agent) for agent in family] == [[], [], []]


def test_searching_for_a_loaded_tool_says_so_and_changes_nothing(runtime, load, agent):
    runtime.register(tool("read_more", "Read on."))
    result = load().search(agent, "read")
    assert (result.already_loaded, result.newly_unlocked) == (["read"], [])
    assert "call directly: read" in result.text


def test_loaded_tools_use_no_slot(runtime, load, agent):
    for name in "abcde":
        runtime.register(tool(f"paint_{name * 2}"))
    palette = load(max_results=2, max_load_bytes=None)
    assert found(palette.search(agent, "paint")) == ["paint_aa", "paint_bb"]
    again = palette.search(agent, "paint")
    assert again.already_loaded == ["paint_aa", "paint_bb"]
    assert found(again) == ["paint_cc", "paint_dd"]


def test_a_full_name_unlocks_that_tool_alone(runtime, load, agent):
    runtime.register(tool("send_mail_later"))
    result = load().search(agent, "send_mail")
    assert result.related == []
    assert result.newly_unlocked == ["send_mail"]


def test_a_name_counts_only_whole_or_as_an_identifier(runtime, load, agent):
    runtime.register(tool("mcp__store__delete", "Drop a key."))
    runtime.register(tool("mcp__git__remove_branch", "Delete a branch."))
    palette = load()

    def first(query):
        return found(palette.search(agent, query, unlock=False))[0]

    assert first("delete a branch") == "mcp__git__remove_branch"
    assert first("delete") == "mcp__store__delete"
    assert first("delete a branch, then `book_room`.") == "book_room"


@pytest.mark.parametrize("ask", [{"names": ["find_lead"]}, {"query": "find_lead"}])
def test_a_name_resolves_without_its_prefix_on_every_server(runtime, load, agent, ask):
    both = ["mcp__crm__find_lead", "mcp__sales__find_lead"]
    for name in both:
        runtime.register(tool(name))
    assert load().search(agent, **ask).newly_unlocked[:2] == both


def test_names_and_a_query_combine_and_nothing_is_dropped_in_silence(load, agent):
    palette = load(max_results=2)
    result = palette.search(agent, "shell", names=["resize", "nope", "read", "tool_search"])
    assert (result.newly_unlocked, result.unknown) == (["resize", "bash"], ["nope"])
    assert result.already_loaded == ["tool_search", "read"]


@pytest.mark.parametrize("query", ["xyzzy plugh", "the of and a", "on", "zzzz on qqqq"])
def test_nonsense_unlocks_nothing_and_is_no_error(runtime, load, agent, query):
    runtime.register(tool("turn_on"))
    load()
    result = runtime.execute_sync("tool_search", {"query": query}, agent)
    assert not result.is_error
    assert result.value["matches"] == []
    assert "No tool matches" in result.text


@pytest.mark.parametrize(
    "ask", [{}, {"query": "  "}, {"query": "?!_"}, {"query": "x" * 401}, {"names": ["x"] * 257}]
)
def test_a_bad_request_is_an_error_result_or_raises(runtime, load, agent, ask):
    palette = load()
    assert runtime.execute_sync("tool_search", ask, agent).error_code == "invalid_arguments"
    with pytest.raises(ValueError, match=r"query|names"):
        palette.search(agent, **ask)


def test_a_search_needs_a_living_agent(runtime, load, agent):
    load()
    agent.dispose()
    for caller in (None, agent):
        assert runtime.execute_sync("tool_search", {"query": "shell"}, caller).is_error


def test_a_forbidden_tool_reads_exactly_as_one_that_does_not_exist(runtime, load, family):
    parent, child, _ = family
    palette = load()

    def probe():
        return (
            palette.search(child, "launch_rocket", names=["launch_rocket"], unlock=False),
            runtime.execute_sync("launch_rocket", {}, child),
            palette.catalog(child),
        )

    absent = probe()
    runtime.restrict(parent, deny=["launch_*"])
    runtime.register(tool("launch_rocket"))
    assert probe() == absent


def test_local_and_exempt_tools_are_not_results_or_counted(runtime, load, agent):
    runtime.register(tool("bash", "My own shell."), agent)
    runtime.register(tool("shell_help", exempt=True))
    result = load().search(agent, "shell")
    assert (result.matches, result.visible_global_count, result.hidden_global_count) == ([], 1, 4)


def test_a_long_description_is_cut_and_says_by_how_much(load, agent):
    [match] = load(description_max_chars=5).search(agent, names=["bash"]).matches
    assert match.description == "Run a… (+15 chars)"


def test_a_tool_added_in_mid_turn_is_found(runtime, load, agent):
    def boot(call):
        runtime.register(tool("scan", "Probe ports."))

    runtime.register(tool("boot", handler=boot))
    palette = load(always_visible=["boot"])
    assert found(palette.search(agent, "ports")) == []
    runtime.execute_sync("boot", {}, agent)
    assert found(palette.search(agent, "ports")) == ["scan"]
    assert not runtime.execute_sync("scan", {}, agent).is_error


def test_an_unlock_survives_its_tools_absence(runtime, load, agent):
    palette = load()
    with runtime.register(tool("wiki_get")):
        palette.search(agent, "wiki")
    assert runtime.execute_sync("wiki_get", {}, agent).error_code == "unknown_tool"
    assert found(palette.search(agent, "wiki")) == []
    runtime.register(tool("wiki_get"))
    assert not runtime.execute_sync("wiki_get", {}, agent).is_error


def test_the_definition_of_tool_search_never_changes(runtime, load):
    palette = load()
    before = runtime.get("tool_search").declaration()
    runtime.register(tool("mcp__new__tool"))
    palette.reload({"max_results": 3})
    assert runtime.get("tool_search").declaration() == before
    assert runtime.get("tool_search").annotations["readOnlyHint"] is True


def test_the_name_of_a_local_tool_unlocks_no_look_alike(runtime, load, agent):
    runtime.register(tool("read_mail"), agent)
    result = load().search(agent, "read_mail")
    assert "read_mail" in result.already_loaded and not result.newly_unlocked


def test_a_server_is_searchable_under_another_group(runtime, load, agent):
    runtime.register(tool("mcp__forge__list_items", group="vcs"))
    palette = load()
    for query in ("forge", "vcs"):
        assert found(palette.search(agent, query, unlock=False)) == ["mcp__forge__list_items"]


def test_a_tool_that_is_forbidden_during_the_ranking_is_not_named(runtime, load, agent):
    palette = load()

    def forbid_bash(agent, query):
        runtime.restrict(agent, deny=["bash"])
        return {}

    with palette.boost(forbid_bash):
        result = palette.search(agent, "shell command", names=["bash"])
    assert "bash" not in result.model_dump_json()
    assert palette.unlocked(agent) == []


def test_half_a_surrogate_pair_in_one_tool_harms_no_search(runtime, load, agent):
    half = "an image \ud83d"
    parameters = {"properties": {half: {"description": half}}}
    runtime.register(tool("react", half, parameters=parameters, group=half, hints=[half]))
    palette = load()
    result = agent.execute_sync("tool_search", {"query": "image"})
    assert sorted(result.value["newlyUnlocked"]) == ["react", "resize"]
    assert palette.catalog(agent).encode()
