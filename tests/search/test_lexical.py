import pytest
from hypothesis import given
from hypothesis import strategies as st

from palette import Palette, PaletteConfig, ToolRuntime
from tests.helpers import found, runtime_with, schema, tool


def ranking(query, *tools):
    runtime = ToolRuntime()
    for each in tools:
        runtime.register(each)
    with Palette(runtime) as palette:
        return found(palette.search(runtime.agents.create("a"), query))


def test_the_order_is_name_then_description_then_parameters_then_single_words():
    tools = [
        tool("rotate_key_now"),
        tool("d_vault", "Lets an operator of the vault rotate a key, with a note for the log."),
        tool("c_admin", parameters=schema(action={"description": "Which to do: rotate key."})),
        tool("b_key", "Key, key, key! Also turns and can rotate."),
        tool("a_image", "Rotate."),
    ]
    assert ranking("rotate key", *tools, tool("other")) == [each.name for each in tools]


def test_ties_are_ordered_by_code_point():
    tools = [tool(name, "Paint.") for name in ("zz", "Zz", "éé", "bb")]
    assert ranking("paint", *tools) == ["Zz", "bb", "zz", "éé"]


@pytest.mark.parametrize(
    ("query", "name", "description"),
    [
        ("user profile", "getUserProfile", ""),
        ("http", "parseHTTPHeader", ""),
        ("scheduling", "t", "Schedules a job."),
        ("cafe", "t", "Finds a café."),
        ("RÉSUMÉ", "t", "Parses a resume."),
        ("天气", "t", "查询城市的天气预报"),
        ("メール", "t", "メールを送信します"),
        ("invocie", "t", "Prints an invoice."),
        ("calender", "t", "Opens the calendar."),
        ("config", "t", "Shows the configuration."),
        ("authentication", "auth_status", ""),
        ("purchaseorder", "purchase_order", ""),
        ("screen saver", "screensaver", ""),
        ("remove", "delete_row", ""),
    ],
)
def test_a_word_is_found_in_its_other_forms(query, name, description):
    assert ranking(query, tool(name, description), tool("other", "Unrelated.")) == [name]


def test_nested_parameters_and_enums_are_searched_but_not_schema_words():
    parameters = schema(rows={"type": "array", "items": {"$ref": "#/$defs/Row"}})
    parameters["$defs"] = {
        "Row": schema(zipCode={"enum": ["violet"]}, again={"$ref": "#/$defs/Row"}),
        "Unused": schema(walrus={}),
    }
    deep = tool("deep", parameters=parameters)
    assert ranking("zip", deep) == ranking("violet", deep) == ["deep"]
    assert ranking("object array properties required walrus", deep) == []


def test_a_particle_tells_opposites_apart():
    tools = [tool("lamp_on"), tool("lamp_off")]
    assert ranking("switch the lamp on", *tools)[0] == "lamp_on"
    assert ranking("switch the lamp off", *tools)[0] == "lamp_off"


def test_a_weak_match_is_left_out():
    others = [tool(f"t{n}", "Uses a file.") for n in range(30)]
    assert ranking("compress file", tool("compress", "Shrink a file."), *others) == ["compress"]


def test_forbidden_tools_do_not_crowd_out_the_rest():
    runtime = ToolRuntime()
    for number in range(300):
        runtime.register(tool(f"secret_paint_wall_{number}"))
    runtime.register(tool("humble", "Can paint, among many other chores."))
    runtime.restrict(agent := runtime.agents.create("a"), deny=["secret*"])
    with Palette(runtime) as palette:
        assert found(palette.search(agent, "paint wall")) == ["humble"]


WORDS = st.sampled_from(["paint", "painter", "pain", "wall", "walls", "door", "delete", "remove"])
PHRASES = st.lists(WORDS, min_size=1, max_size=4).map(" ".join)


@given(st.lists(st.tuples(st.integers(0, 5), st.none() | PHRASES), max_size=25), PHRASES)
def test_an_index_kept_current_ranks_as_a_fresh_one(history, query):
    runtime, handles = ToolRuntime(), {}
    with Palette(runtime) as palette, runtime.agents.create("a") as agent:
        for number, description in history:
            if number in handles:
                handles.pop(number).dispose()
            if description:
                handles[number] = runtime.register(tool(f"t{number}", description))
            palette.search(agent, query, unlock=False)
        tools = [each for each in runtime.tools() if not each.exempt]
        assert found(palette.search(agent, query)) == ranking(query, *tools)


class ByLength:
    def __init__(self):
        self.names, self.broken = set(), False

    def update(self, added, removed):
        if self.broken:
            raise OSError("index offline")
        self.names = self.names - set(removed) | {each.name for each in added}

    def rank(self, query, allowed):
        return ["invented", *sorted(self.names, key=lambda name: (len(name), name))]


def test_a_custom_ranker_sets_the_order_but_cannot_reveal_a_forbidden_tool(runtime, load, agent):
    runtime.restrict(agent, deny=["bash"])
    palette = load(max_results=2)
    palette.reload(PaletteConfig(max_results=3, ranker=ByLength()))
    assert found(palette.search(agent, "like send_mail")) == ["send_mail", "read", "resize"]


def test_a_ranker_that_failed_once_misses_no_tool(runtime, load, agent):
    ranker = ByLength()
    palette = load(ranker=ranker, max_results=1)
    ranker.broken = True
    assert "index offline" in str(agent.execute_sync("tool_search", {"query": "x"}).exception)
    ranker.broken = False
    assert found(palette.search(agent, "x")) == ["bash"]


THAI = ["ตรวจสอบสภาพอากาศวันนี้", "จองห้องประชุมล่วงหน้า", "ยกเลิกคำสั่งซื้อของลูกค้า"]
HINDI = ["ग्राहक को ईमेल भेजें", "आज का मौसम बताएं", "सामान की कीमत देखें", "नया काम जोड़ें"]
TAMIL = ["வாடிக்கையாளருக்கு மின்னஞ்சல் அனுப்பு", "இன்றைய வானிலையைக் காட்டு", "கோப்புகளை நீக்கு"]
ARABIC = ["إرسال البريد", "عَرْض حالة الطقس", "حذف ملف"]


@pytest.mark.parametrize(
    ("descriptions", "query", "best"),
    [
        (THAI, "สภาพอากาศ", 0),  # a word inside text without spaces
        (THAI, "คำสั่งซื้อ", 2),
        (HINDI, "मौसम", 1),
        (HINDI, "ग्राहकों", 0),  # a plural
        (HINDI, "किताब", None),  # it shares letters with the tools, but no word
        (TAMIL, "மின்னஞ்சல்", 0),
        (TAMIL, "கோப்பு", 2),  # without its suffixes
        (ARABIC, "ارسال", 0),  # without its hamza
        (ARABIC, "عرض", 1),  # without its vowel points
        (ARABIC, "طقس", 1),  # without its article
        (ARABIC, "حـــذف", 2),  # stretched
        (["שָׁלוֹם עולם", "מחק קובץ"], "שלום", 0),
    ],
)
def test_a_query_finds_a_tool_in_its_own_script(descriptions, query, best):
    runtime = runtime_with(*(tool(f"t{at}", text) for at, text in enumerate(descriptions)))
    with Palette(runtime) as palette:
        result = palette.search(runtime.agents.create("agent"), query)
    assert found(result)[:1] == ([] if best is None else [f"t{best}"])
