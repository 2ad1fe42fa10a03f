"""A user's agent loop for each format, and the replies of a scripted model."""

import json
from functools import partial
from itertools import count

import anthropic
import openai
from google import genai

from palette.providers import AnthropicTools, ChatTools, GeminiTools, ResponsesTools

_ids = (f"call_{number}" for number in count())


def _encoded(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def with_ids(reply, ids):
    """Give the calls in a reply of any format these ids. None leaves one out."""
    ids, nodes = [*ids], [reply]
    for node in nodes:
        if isinstance(node, dict):
            for key in ("id", "call_id"):
                if str(node.get(key)).startswith("call_"):
                    node[key] = ids.pop(0)
                    if node[key] is None:
                        del node[key]
        if isinstance(node, dict | list):
            nodes += node.values() if isinstance(node, dict) else node
    return reply


class Talk:
    """Without a `provider`, replies are handed over as dicts."""

    def __init__(self, palette, agent, provider=None, resume=None):
        self.tools = self.tools_class(palette, agent, state=resume and self.state_of(resume))
        self.history = [*resume[self.key]] if resume else [{"role": "user", "content": "Go."}]
        self.provider = provider
        self.client = provider and self.client_class(base_url=provider.url, api_key="none")

    def state_of(self, request):
        return getattr(self.tools_class, "func", self.tools_class).state_from_request(request)

    async def turn(self, *calls):
        """The model makes these calls. Returns their results, as JSON text."""
        reply = self.reply(calls)
        if self.provider:
            self.provider.replies.append(reply)
            reply = self.send(model="scripted", **self.request())
        added = await self.tools.answer(reply)
        self.history += added
        return [json.dumps(result).replace('\\"', '"') for result in self.results(added, calls)]

    async def search(self, *names, **arguments):
        return (await self.turn(("tool_search", {"names": [*names]} if names else arguments)))[0]

    async def call(self, name, **arguments):
        """By the way that the list offers."""
        listed = self.listed()
        if name not in listed and "tool_call" in listed:
            name, arguments = "tool_call", {"name": name, "arguments": arguments}
        return (await self.turn((name, arguments)))[0]

    def listed(self):
        return [
            tool.get("function", tool).get("name", "tool_search") for tool in self.tools.declare()
        ]

    def results(self, added, calls):
        return added[len(added) - len(calls) :]


class Chat(Talk):
    tools_class, client_class, key = ChatTools, openai.OpenAI, "messages"

    def request(self):
        system = {"role": "system", "content": f"Be brief.\n{self.tools.instructions}"}
        history = [message for message in self.history if message["role"] != "system"]
        return {"tools": self.tools.declare(), "messages": [system, *history]}

    def send(self, **request):
        return self.client.chat.completions.create(**request)

    def reply(self, calls):
        message = {"role": "assistant", "content": None, "reasoning_content": "Hm."}
        if calls:
            functions = [{"name": name, "arguments": _encoded(given)} for name, given in calls]
            message["tool_calls"] = [
                {"id": next(_ids), "type": "function", "function": each} for each in functions
            ]
        return {"choices": [{"index": 0, "message": message}]}


class FixedChat(Chat):
    tools_class = staticmethod(partial(ChatTools, fixed=True))


class Anthropic(Talk):
    tools_class, client_class, key = AnthropicTools, anthropic.Anthropic, "messages"

    def request(self):
        system = f"Be brief.\n{self.tools.instructions}"
        return {"tools": self.tools.declare(), "system": system, "messages": self.history}

    def send(self, **request):
        return self.client.messages.create(max_tokens=100, **request)

    def reply(self, calls):
        uses = [{"type": "tool_use", "id": next(_ids), "name": n, "input": a} for n, a in calls]
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
        message = {"type": "message", "role": "assistant", "content": [thinking, *uses]}
        return message | {"stop_reason": "tool_use" if calls else "end_turn"}

    def results(self, added, calls):
        return added[1]["content"] if calls else []


class Responses(Talk):
    tools_class, client_class, key = ResponsesTools, openai.OpenAI, "input"

    def request(self):
        system = f"Be brief.\n{self.tools.instructions}"
        return {"tools": self.tools.declare(), "instructions": system, "input": self.history}

    def send(self, **request):
        return self.client.responses.create(**request)

    def reply(self, calls):
        reasoning = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "signed"}
        return {"output": [reasoning, *(self._item(*call) for call in calls)]}

    def _item(self, name, arguments):
        if name == "tool_search":
            item = {"type": "tool_search_call", "execution": "client", "arguments": arguments}
        else:
            item = {"type": "function_call", "name": name, "arguments": _encoded(arguments)}
            item["namespace"] = name
        return {"call_id": next(_ids), **item}


class Gemini(Talk):
    tools_class, key = GeminiTools, "contents"

    def __init__(self, palette, agent, provider=None, resume=None):
        super().__init__(palette, agent, provider, resume)
        if not resume:
            self.history = [{"role": "user", "parts": [{"text": "Go."}]}]

    def client_class(self, base_url, api_key):
        return genai.Client(api_key=api_key, http_options={"base_url": base_url})

    def request(self):
        config = {"system_instruction": self.tools.instructions, "tools": self.tools.declare()}
        return {"config": config, "contents": self.history}

    def send(self, **request):
        reply = self.client.models.generate_content(**request)
        self.provider.requests[-1] = json.loads(json.dumps(request))  # what a user would store
        return reply

    def reply(self, calls):
        parts = [{"functionCall": {"id": next(_ids), "name": n, "args": a}} for n, a in calls]
        parts = [{"text": "Hm.", "thoughtSignature": "c2ln-_-_"}, *parts]
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]
        }

    def listed(self):
        return [each["name"] for each in self.tools.declare()[0]["function_declarations"]]

    def results(self, added, calls):
        return added[1]["parts"] if calls else []


FORMATS = [Chat, FixedChat, Anthropic, Responses, Gemini]
