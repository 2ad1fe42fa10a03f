"""Fifty turns in each format, with imperfect replies and a history that the host edits."""

import json
import random

import pytest

from palette import Ask, Palette
from palette.providers import ApprovalNeeded
from tests.helpers import runtime_with, spend_once, tool
from tests.providers.formats import Gemini, with_ids

STORE = spend_once()
FORBIDDEN = "payroll"


class Conversation:
    def __init__(self, format, provider, seed):
        self.format, self.provider, self.random = format, provider, random.Random(seed)
        self.paid, self.approved = [], []
        self.talk = format(*self.new_worker(), provider)
        self.turn_starts = []

    def new_worker(self):
        runtime = runtime_with(
            tool("pay", "Pay back.", lambda call: self.paid.append(call.arguments["cents"])),
            tool(FORBIDDEN, "List the salaries of the staff."),
            *(tool(f"report_{number}", "Report on the staff.") for number in range(20)),
            spend_approval=STORE,
        )
        runtime.guard(lambda call: Ask("Sure?") if call.name == "pay" else None)
        agent = runtime.agents.create("agent", tenant="acme")
        runtime.restrict(agent, deny=[FORBIDDEN])
        (palette := Palette(runtime)).load()
        return palette, agent

    def move_to_new_worker(self):
        state, history = json.loads(json.dumps([self.talk.tools.state(), self.talk.history]))
        self.talk.tools = self.talk.tools_class(*self.new_worker(), state=state)
        self.talk.history = history

    def shorten_history(self):
        """Keep the last few turns, after the user's first message or a summary."""
        start = self.random.choice(self.turn_starts[-3:])
        first = json.dumps(self.talk.history[0]).replace("Go.", "They talked.")
        self.talk.history = [json.loads(first), *self.talk.history[start:]]
        self.turn_starts = [at - start + 1 for at in self.turn_starts if at >= start]
        self.provider.requests.clear()  # the host has given up the prompt cache

    def disturb(self):
        if self.random.random() < 0.4:
            self.shorten_history()
        if self.random.random() < 0.5:
            self.move_to_new_worker()

    async def turn(self, number):
        talk = self.talk
        self.turn_starts.append(len(talk.history))
        await talk.search(query="salaries of the staff")
        await talk.search("pay")
        assert FORBIDDEN not in json.dumps(self.provider.requests[-1])
        payment = ("pay", {"cents": number})
        if "tool_call" in talk.listed():
            payment = ("tool_call", {"name": "pay", "arguments": {"cents": number}})
        broken = ("no_such_tool", {}) if self.format is Gemini else ("pay", '{"cents": ')
        ids = self.random.choice([["0", "0"], ["0", "1"], ["", "0"]])
        reply = with_ids(talk.reply([broken, payment]), ids)
        with pytest.raises(ApprovalNeeded) as waiting:
            await talk.tools.answer(reply)
        self.disturb()
        is_approved = self.random.random() < 0.7
        self.approved += [number] * is_approved
        answers = {each.id: is_approved or "No." for each in waiting.value.pending}
        talk.history += await talk.tools.answer(reply, answers)
        self.disturb()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
async def test_each_request_is_valid_and_each_approved_call_runs_once(format, provider, seed):
    conversation = Conversation(format, provider, seed)
    for number in range(50):
        await conversation.turn(number)
        assert conversation.paid == conversation.approved
