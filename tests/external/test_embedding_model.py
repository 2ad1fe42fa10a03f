"""Downloads the default model from the Hugging Face hub."""

import json

import pytest

from tests.helpers import CATALOGUE, cli, found, schema

pytestmark = pytest.mark.external


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)  # the model's stays where it is
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_the_default_model_finds_a_tool_by_other_words(load, agent):
    palette = load(ranker="semantic")
    assert found(palette.search(agent, "make this photo smaller", unlock=False))[0] == "resize"
    assert found(palette.search(agent, "send_mail", unlock=False))[0] == "send_mail"
    assert not palette.search(agent, "qzxv wkjh").matches


def test_the_command_line_shows_progress_and_embeds_once(tmp_path):
    tools = [{"name": n, "description": d, "inputSchema": schema()} for n, d in CATALOGUE.items()]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    (tmp_path / "palette.toml").write_text('ranker = "semantic"')
    arguments = ["search", "terminal", "--tools", "tools.json", "--config", "palette.toml"]
    first, second = cli(*arguments, cwd=tmp_path), cli(*arguments, cwd=tmp_path)
    assert first.stdout == second.stdout and first.stdout.startswith("1. bash")
    assert "Embedded 6 of 6" in first.stderr and "Embedded" not in second.stderr
