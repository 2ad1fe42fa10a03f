"""The semantic ranker with a toy embedding function. The real model is in tests/external."""

import asyncio
import threading

import pytest

from palette import Palette, PaletteConfig
from palette.search.semantic import SemanticRanker
from tests.helpers import found, sees, tool

TOPICS = [("image", "photo"), ("mail", "letter"), ("shell", "terminal"), ("room", "venue")]


class Embedder:
    def __init__(self):
        self.texts = []

    def __call__(self, texts):
        self.texts += texts
        return [[float(any(w in text for w in topic)) for topic in TOPICS] for text in texts]


def search_once(runtime, query, embed, **options):
    config = PaletteConfig(ranker=SemanticRanker(embed, **options))
    with Palette(runtime, config) as palette, runtime.agents.create("once") as agent:
        return found(palette.search(agent, query))


@pytest.mark.parametrize(
    ("query", "best"),
    [("photo", ["resize"]), ("chat", ["post_message"]), ("photo send_mail", ["send_mail"])],
)
def test_embeddings_and_words_both_count_and_a_name_comes_first(runtime, query, best):
    assert search_once(runtime, query, Embedder())[:1] == best


@pytest.mark.parametrize("query", ["qzxv", "the of it"])
def test_nonsense_finds_nothing(runtime, query):
    assert search_once(runtime, query, Embedder()) == []


def test_a_forbidden_or_removed_tool_is_not_found(runtime, load, agent):
    palette = load(ranker=SemanticRanker(Embedder()))
    runtime.restrict(agent, deny=["resize"])
    with runtime.register(tool("crop", "Cut an image.")):
        assert found(palette.search(agent, "photo", unlock=False)) == ["crop"]
    assert found(palette.search(agent, "photo")) == []


def test_a_tool_is_embedded_once_for_each_model_and_text(runtime, tmp_path):
    def embedded(key):
        search_once(runtime, "photo", embed := Embedder(), cache_dir=tmp_path, cache_key=key)
        return len(embed.texts) - 1

    assert [embedded("one"), embedded("one"), embedded("two")] == [6, 0, 6]
    runtime.register(tool("crop"))
    assert embedded("one") == 1


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"junk" * 99, lambda d: d[:5000], lambda d: d.replace(b"\x80?", b"\x80\xbf")],
)
def test_a_damaged_cache_is_rebuilt(runtime, tmp_path, damage):
    options = {"cache_dir": tmp_path, "cache_key": "model"}
    search_once(runtime, "photo", Embedder(), **options)
    [file] = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert search_once(runtime, "photo", Embedder(), **options) == ["resize"]
    search_once(runtime, "photo", embed := Embedder(), **options)
    assert embed.texts == ["photo"]


async def test_embedding_holds_up_neither_the_loop_nor_other_agents(runtime, load, family):
    began, may_end = threading.Event(), threading.Event()

    def embed(texts):
        if "crop" in texts[0]:
            began.set()
            may_end.wait()
        return Embedder()(texts)

    palette, (_, a, b) = load(ranker=SemanticRanker(embed)), family
    palette.search(a, "venue")
    runtime.register(tool("crop", "Cut an image."))
    slow = asyncio.create_task(runtime.execute("tool_search", {"query": "photo"}, a))
    await asyncio.to_thread(began.wait)
    await runtime.execute("tool_search", {"query": "terminal"}, b)
    assert "bash" in sees(runtime, b) and not slow.done()
    may_end.set()
    assert "crop" in (await slow).value["newlyUnlocked"]


def test_an_unavailable_model_fails_the_load_and_changes_nothing(runtime, tmp_path):
    with pytest.raises(ValueError, match=r"Cannot load the embedding model.*ranker='lexical'"):
        Palette(runtime, PaletteConfig(ranker=f"semantic:{tmp_path}")).load()
    assert runtime.get("tool_search") is None


def test_an_embedding_function_that_returns_no_vectors_raises(runtime):
    with pytest.raises(ValueError, match="one finite vector for each"):
        search_once(runtime, "photo", lambda texts: [1.0])


def test_min_similarity_can_be_set(runtime):
    assert "resize" in search_once(runtime, "photo venue", Embedder(), min_similarity=0.7)
    assert search_once(runtime, "photo venue", Embedder(), min_similarity=0.8) == []
