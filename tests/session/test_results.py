"""Long results and images, as they reach a model."""

import base64
import json
import re
import struct

import pytest

from palette import Ask, ImageContent, Session, TextContent, ToolResult
from palette.providers import AnthropicTools, ApprovalNeeded
from palette.session import long_results
from tests.helpers import PIXEL, tool
from tests.hosts.script import ROUTES
from tests.providers.formats import FORMATS, Responses

LOG = "".join(f"line {n} of the log\n" for n in range(20_000))


@pytest.fixture
def palette(runtime, load):
    runtime.register(tool("export", handler=lambda call: call.arguments.get("text", LOG)))
    return load(keep=["export"])


def names(session):
    return [schema.name for schema in session.schemas()]


@pytest.mark.parametrize("route", ["direct", "tool_call"])
async def test_a_long_result_is_cut_and_can_be_read_whole(runtime, palette, agent, route):
    session = Session(palette, agent, fixed=route == "tool_call")
    before, cut = names(session), await session.call("export", id="c1")
    assert len(cut.text) <= 40_000 and cut.value == LOG and cut.text.endswith(LOG[-100:])
    assert names(session) == before + ["tool_result"] * (route == "direct")
    assert ("through tool_call" in cut.text) == (route == "tool_call")
    read = cut.text.partition("\n[")[0]
    while len(read) < len(LOG):
        page = await session.call(*ROUTES[route]("tool_result", id="c1", offset=len(read)))
        assert len(page.text) <= 40_000
        read += page.text.rpartition("\n[")[0]
    assert read == LOG
    found = await session.call(*ROUTES[route]("tool_result", id="c1", find="line 9876 "))
    assert "line 9876 of the log" in found.text
    assert "not occur" in (await session.call("tool_result", {"id": "c1", "find": ".*"})).text
    child = Session(palette, runtime.agents.create("child", agent))
    assert (await child.call("tool_result", {"id": "c1"})).error_code == "unknown_tool"


@pytest.mark.parametrize("fixed", [False, True])
async def test_after_a_stored_state_the_model_is_told_not_to_repeat_a_change(
    runtime, palette, agent, fixed
):
    session = Session(palette, agent, fixed)
    await session.call("export", id="c1")
    await session.call("tool_search", {"names": ["bash"]})
    assert names(Session(palette, agent, fixed, session.state())) == names(session)
    later = Session(palette, runtime.agents.create("later"), fixed, session.state())
    assert names(later) == names(session)
    await later.call("export", id="c1")
    assert "do not repeat it" in (await later.call("tool_result", {"id": "c1"})).text


async def test_find_goes_on_from_the_offset_to_the_next_match(palette, agent):
    session = Session(palette, agent)
    await session.call("export", {"text": f"mark one{' ' * 50_000}mark two"}, id="c1")
    rest = await session.call("tool_result", {"id": "c1", "find": "mark", "offset": 5})
    assert "mark two" in rest.text
    assert "mark one" not in rest.text


async def test_the_largest_tenant_is_evicted_first_at_the_runtimes_limit(
    runtime, palette, monkeypatch
):
    monkeypatch.setattr(long_results, "MAX_RUNTIME_BYTES", 500_000)

    async def cut(id, tenant):
        session = Session(palette, runtime.agents.create(id, tenant=tenant))
        await session.call("export", {"text": "x" * 100_000}, id="c1")
        return session

    sessions = [await cut("quiet", "globex")] + [await cut(f"busy{n}", "acme") for n in range(9)]
    kept = [not (await each.call("tool_result", {"id": "c1"})).is_error for each in sessions]
    assert (kept[0], kept[-1], sum(kept)) == (True, True, 4)


async def test_the_state_does_not_grow_with_each_cut_result(palette, agent):
    session = Session(palette, agent)
    for number in range(200):
        await session.call("export", {"text": "x" * 50_000}, id=f"toolu_{number:024}")
    assert len(json.dumps(session.state())) < 2000


async def test_what_is_kept_is_bounded_and_a_repeated_id_replaces_nothing(palette, agent):
    palette.reload(palette.config.model_copy(update={"max_result_chars": 10}))
    session, ids = Session(palette, agent), []
    for number in range(101):
        cut = await session.call("export", {"text": f"{number:<20}"}, id="call_0")
        ids.append(json.loads(re.search("{.*}", cut.text)[0])["id"])
    oldest, second = [await session.call("tool_result", {"id": id}) for id in ids[:2]]
    assert oldest.is_error and second.text.startswith("1 ")


async def test_a_hosts_own_tool_result_keeps_its_name(runtime, palette, agent):
    runtime.register(tool("tool_result"))
    palette.unlock(agent, ["tool_result"])
    session = Session(palette, agent)
    assert "call tool_result_2 " in (await session.call("export")).text
    assert (await session.call("tool_result")).text == "ran tool_result"


@pytest.mark.parametrize("format", FORMATS)
async def test_every_format_can_read_the_rest_of_a_cut_result(palette, agent, format):
    talk = format(palette, agent)
    cut = await talk.call("export")
    id = re.search(r"call_\d+", cut)[0]
    offered = str(talk.history[-2]) if format is Responses else str(talk.listed())
    assert len(cut) < 45_000 and ("tool_result" in offered or "through tool_call" in cut)
    assert "line 9876 of" in await talk.call("tool_result", id=id, find="line 9876 ")


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"IEND\xaeB`\x82"


def jpeg(width, height):
    return (
        b"\xff\xd8\xff\xe0\0\4JF\xff\xc2\0\x11\x08"
        + struct.pack(">HH", height, width)
        + b"\xff\xda\0\2\xff\xd9"
    )


def gif(width, height):
    return b"GIF89a" + struct.pack("<HH", width, height) + b"\0;"


def webp(width, height):
    return b"RIFF\0\0\0\0WEBPVP8 " + bytes(10) + struct.pack("<HH", width, height)


def lossless_webp(width, height):
    return b"RIFF\0\0\0\0WEBPVP8L" + bytes(5) + struct.pack("<I", width - 1 | height - 1 << 14)


def extended_webp(width, height):
    sides = [(side - 1).to_bytes(3, "little") for side in (width, height)]
    return b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + b"".join(sides)


@pytest.fixture
def for_anthropic(runtime, load, agent):
    tools = AnthropicTools(load(keep=["shoot"]), agent)

    async def blocks(data):
        use = {"type": "tool_use", "id": "1", "name": "shoot", "input": {}}
        image = ImageContent(data=data, mime_type="image/png")
        with runtime.register(tool("shoot", handler=lambda call: image)):
            _, turn = await tools.answer({"stop_reason": "tool_use", "content": [use]})
        return turn["content"][0]["content"]

    return blocks


@pytest.mark.parametrize("kind", [png, jpeg, gif, webp, lossless_webp, extended_webp])
async def test_an_image_with_too_long_a_side_becomes_a_note(for_anthropic, kind):
    [fits] = await for_anthropic(base64.b64encode(kind(8000, 8000)).decode())
    [note] = await for_anthropic(base64.b64encode(kind(400, 8001)).decode())
    assert fits["type"] == "image" and "400 by 8001 pixels" in note["text"]


@pytest.mark.parametrize(
    ("data", "why"),
    [(PIXEL[:-4] + "A" * 5_300_000, "bytes"), ("/tmp/shot.png", "base64"), ("PHN2Zz4=", "no GIF")],
    ids=range(3),
)
async def test_an_image_that_is_too_large_or_none_becomes_a_note(for_anthropic, data, why):
    [note] = await for_anthropic(data)
    assert why in note["text"]


@pytest.mark.parametrize(
    "file",
    [
        *(kind(9, 9)[:-2] for kind in (png, jpeg, gif)),
        *(b"\x89PNG", b"\xff\xd8\xff", b"GIF8"),
        b"RIFF\xff" + webp(9, 9)[5:],
    ],
)
async def test_a_truncated_image_becomes_a_note(for_anthropic, file):
    [note] = await for_anthropic(base64.b64encode(file).decode())
    assert "cut off" in note["text"]


IMAGE = ImageContent(data=PIXEL, mime_type="image/png")


@pytest.mark.parametrize(
    "returned",
    [
        {"page": IMAGE},
        ToolResult(value={"pages": [IMAGE]}),
        [IMAGE, {"data": PIXEL}],
        ToolResult(content=[IMAGE, TextContent(text=PIXEL)]),
    ],
)
def test_an_image_never_also_goes_as_text(runtime, returned):
    runtime.register(tool("shoot", handler=lambda call: returned))
    result = runtime.execute_sync("shoot")
    texts = [result.text, *(part.text for part in result.content if part.type == "text")]
    assert IMAGE in result.content and PIXEL not in "".join(texts)


async def test_a_result_that_is_cut_beside_a_pause_can_be_read_after_it(runtime, load):
    runtime.register(tool("report", handler=lambda call: f"{'x' * 50_000}{call.id}!{'x' * 50_000}"))
    runtime.guard(lambda call: Ask("Sure?") if call.name == "bash" else None)
    palette, state = load(keep=["*"]), None
    turn = [("new", "report", {}), ("2", "bash", {})]
    for request in range(2):
        with runtime.agents.create("request") as agent:
            session = Session(palette, agent, state=state)
            if request == 0:
                await session.answer([("old", "report", {})])
            with pytest.raises(ApprovalNeeded):
                await session.answer(turn)
            state = session.state()
    assert "old!" not in str(state)
    session = Session(palette, runtime.agents.create("last"), state=state)
    await session.answer(turn, {"2": True})
    assert "new!" in (await session.call("tool_result", {"id": "new", "find": "new!"})).text
    assert "new!" not in str(session.state())
