"""What is listed here is public. docs/architecture.md says when it may change."""

import asyncio
import importlib

import pytest

from palette import (
    ApprovalNeeded,
    Ask,
    DamagedStateError,
    DisposedAgentError,
    Session,
    WrongTenantError,
)
from tests.helpers import python

EXPORTS = {
    "palette": """Access Agent ApprovalNeeded Ask Binding Booster DamagedStateError
        DisposedAgentError ErrorCode Explanation Guard Handle Handler ImageContent Match
        OnProgress Palette PaletteConfig Pause Pending Proceed Ranker Restriction
        Resumed Role SearchResult Session TextContent Tool ToolCall ToolError ToolResult
        ToolRuntime ToolSchema Wrapper WrongTenantError""",
    "palette.approvals": "SpentApprovals",
    "palette.code_mode": "CodeMode Limits",
    "palette.hosts": """Adapter Native Parent RealCall Run Setup Step TOOL_CALL TOOL_SEARCH Tenant
        refusal_for""",
    "palette.hosts.adk": "PaletteToolset",
    "palette.hosts.claude_agent": "PaletteServer",
    "palette.hosts.langchain": "PaletteMiddleware",
    "palette.hosts.deepagents": "create_deep_agent",
    "palette.hosts.openai_agents": "PaletteAgent PaletteRunner",
    "palette.hosts.pydantic_ai": "PaletteCapability",
    "palette.journal": "Journal",
    "palette.mcp": "asgi_app connect serve",
    "palette.otel": "instrument",
    "palette.providers": "AnthropicTools ApprovalNeeded ChatTools GeminiTools ResponsesTools",
    "palette.reload": "Attachments Reload Watcher load_tools",
    "palette.search.semantic": "SemanticRanker",
    "palette.trace": "Trace",
    "palette.testing": """Driver IsolationSuite RuntimeDriver TenantSuite assert_hidden
        assert_no_leaks assert_sees build_tree state_machine""",
    "palette.testing.drivers": """AnthropicDriver ChatDriver GeminiDriver ResponsesDriver
        SessionDriver""",
}
METHODS = {
    "palette.ToolRuntime": """around batch check current_call execute execute_sync filter_requests
        get guard instructions is_guarded is_wrapped
        outages pause_on register register_methods report_outages requested resolver restrict
        restrictions schemas tool tools""",
    "palette.Palette": """boost catalog config explain hidden load loaded own_unlocks recover
        release reload restore search unload unlock unlocked""",
    "palette.Agent": """alive as_current context dispose execute execute_sync has_programs id
        lineage local_tools parent tenant tenant_key""",
    "palette.Session": "answer call call_sync instructions pending real_name resolve schemas state",
    "palette.hosts.Run": """announce_request call check close enter has_declared has_hooks
        pending record report session step""",
    "palette.code_mode.CodeMode": "load sdk set_mode unload",
    "palette.providers.AnthropicTools": "answer declare instructions state state_from_request",
    "palette.providers.ChatTools": "answer declare instructions state state_from_request",
    "palette.providers.GeminiTools": "answer declare instructions state state_from_request",
    "palette.providers.ResponsesTools": "answer declare instructions state state_from_request",
    "palette.testing.Driver": """agent call call_and_decide close concurrent context_of create
        dispose fixed instructions sees sub_agents sub_agents_keep_state
        undeclared_calls""",
}
EXTRAS = {
    "adk": ("palette.hosts.adk", "google.adk"),
    "claude-agent": ("palette.hosts.claude_agent", "claude_agent_sdk"),
    "openai-agents": ("palette.hosts.openai_agents", "agents"),
    "otel": ("palette.otel", "opentelemetry"),
    "strands": ("palette.hosts.strands", "strands"),
    "code": ("palette.code_mode", "pydantic_monty"),
    "deepagents": ("palette.hosts.deepagents", "deepagents"),
    "database": ("palette.approvals", "sqlalchemy"),
    "journal": ("palette.journal", "sqlalchemy"),
    "langchain": ("palette.hosts.langchain", "langchain"),
    "mcp": ("palette.mcp", "mcp"),
    "pydantic-ai": ("palette.hosts.pydantic_ai", "pydantic_ai"),
    "semantic": ("palette.search.onnx_model", "onnxruntime"),
    "testing": ("palette.testing", "hypothesis"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_module_exports_these_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == EXPORTS[name].split()
    assert all(hasattr(module, each) for each in module.__all__)


@pytest.mark.parametrize("path", METHODS)
def test_a_class_has_these_methods(path):
    module, _, name = path.rpartition(".")
    members = dir(getattr(importlib.import_module(module), name))
    public = [each for each in members if not each.startswith("_")]
    assert public == METHODS[path].split()


def test_importing_palette_loads_no_extra_and_none_of_the_command_line():
    loaded = python("-c", "import sys; from palette import *; print(*sys.modules)").stdout.split()
    assert "palette.manager" in loaded
    assert {"palette.cli", "typer", "rich", "watchfiles"}.isdisjoint(loaded)
    assert {library for _, library in EXTRAS.values()}.isdisjoint(loaded)


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_is_one_line_with_the_install_command(extra):
    module, library = EXTRAS[extra]
    run = python("-c", f"import sys; sys.modules[{library!r}] = None; import {module}")
    assert f'pip install ".[{extra}]"' in run.stderr.splitlines()[-1]


def test_the_command_lines_help_does_not_load_the_library():
    loaded = python("-c", "import sys, palette.cli; print(*sys.modules)").stdout.split()
    assert "typer" in loaded and {"palette.runtime", "pydantic"}.isdisjoint(loaded)


def test_a_service_can_tell_three_errors_apart(runtime, load):
    palette, acme = load(), runtime.agents.create("acme", tenant="acme")
    runtime.guard(lambda call: Ask("Sure?"))
    with pytest.raises(ApprovalNeeded):
        asyncio.run((session := Session(palette, acme)).answer([("1", "read", {})]))
    with pytest.raises(WrongTenantError):
        Session(palette, runtime.agents.create("globex", tenant="globex"), state=session.state())
    with pytest.raises(DamagedStateError):
        Session(palette, acme, state=session.state() | {"unlocked": 5})
    acme.dispose()
    with pytest.raises(DisposedAgentError):
        Session(palette, acme)
