import claude_agent_sdk as sdk

from tests.hosts.claude_agent.conversation import PREFIX, play

PAY = ("pay", {"cents": 5})
ALL = ["mcp__palette"]


def recorder(ran, name="pay"):
    async def handler(arguments):
        ran.append(name)
        return {"content": [{"type": "text", "text": "paid"}]}

    return sdk.tool(name, "Pay.", {"cents": int})(handler)


def deciding(decision):
    async def hook(input, id, context):
        return {
            "hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision}
        }

    return hook


def shell_hook(matcher, command):
    return {
        "hooks": {
            "PreToolUse": [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]
        }
    }


def case_a_plain_call(route):
    ran = []
    seen = play(route, [recorder(ran)], PAY, allowed_tools=ALL)
    return ran, "paid" in str(seen.results)


def case_an_allow_hook_covers_only_its_tool(route):
    ran, hooks = [], {"PreToolUse": [sdk.HookMatcher(PREFIX + "read", [deciding("allow")])]}
    play(
        route,
        [recorder(ran, "read"), recorder(ran, "read_secrets")],
        ("read", {"cents": 1}),
        ("read_secrets", {"cents": 1}),
        hooks=hooks,
    )
    return ran


def case_a_settings_hook_for_every_tool(route):
    ran = []
    play(
        route,
        [recorder(ran)],
        PAY,
        allowed_tools=ALL,
        settings=shell_hook("*", """grep -q '"tool_name":"mcp__palette__pay"' && exit 2; exit 0"""),
    )
    return ran


def case_a_settings_hook_with_a_pattern(route):
    ran = []
    play(route, [recorder(ran)], PAY, allowed_tools=ALL, settings=shell_hook(".*__pay$", "exit 2"))
    return ran


def case_a_sub_agent_from_a_file_keeps_its_list(route):
    ran = []
    agent = f"---\nname: reader\ndescription: Reads.\ndisallowedTools: {PREFIX}pay\n---\nRead.\n"
    play(
        route,
        [recorder(ran), recorder(ran, "read")],
        ("read", {"cents": 1}),
        PAY,
        allowed_tools=[*ALL, "Agent"],
        files={"agents/reader.md": agent},
        in_agent="reader",
    )
    return ran


def case_a_permission_request_hook_denies(route):
    async def deny(input, id, context):
        return {
            "hookSpecificOutput": {
                "hookEventName": "PermissionRequest",
                "decision": {"behavior": "deny", "message": "No."},
            }
        }

    async def slow_yes(name, arguments, context):
        import asyncio

        await asyncio.sleep(1)
        return sdk.PermissionResultAllow()

    ran = []
    play(
        route,
        [recorder(ran)],
        PAY,
        can_use_tool=slow_yes,
        hooks={"PermissionRequest": [sdk.HookMatcher(PREFIX + "pay", [deny])]},
    )
    return ran


def case_a_deny_hook_in_the_options(route):
    ran = []
    play(
        route,
        [recorder(ran)],
        PAY,
        allowed_tools=ALL,
        hooks={"PreToolUse": [sdk.HookMatcher(PREFIX + "pay", [deciding("deny")])]},
    )
    return ran
