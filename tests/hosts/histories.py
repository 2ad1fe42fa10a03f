"""Shortens a framework's stored history, as hosts do: by trimming it, or with a summary.

Each function keeps the user's last `turns` messages and what follows them. With a `summary`, the
first of those messages says that in place of its own text.
"""

import json
import pickle


def _tail(items, is_from_user, turns):
    starts = [at for at, item in enumerate(items) if is_from_user(item)]
    return items[starts[-turns:][0] :]


def pydantic_ai(history, turns, summary):
    text, waiting = history
    messages = _tail(json.loads(text), lambda m: m["parts"][0]["part_kind"] == "user-prompt", turns)
    if summary:
        messages[0]["parts"][0]["content"] = summary
        for message in messages:  # as a chat UI does, which keeps only what it shows
            message["metadata"] = None
    return json.dumps(messages), waiting


def langchain(history, turns, summary):
    from langgraph.checkpoint.memory import InMemorySaver

    threads, writes, blobs = pickle.loads(history)
    serde = InMemorySaver().serde
    latest = max(key for key in blobs if key[2] == "messages")
    messages = _tail(serde.loads_typed(blobs[latest]), lambda m: m.type == "human", turns)
    messages[0].content = summary or messages[0].content
    blobs[latest] = serde.dumps_typed(messages)
    return pickle.dumps([threads, writes, blobs])


def openai_agents(history, turns, summary):
    stored = json.loads(history)
    is_paused = isinstance(stored, dict)
    items = stored["original_input"] if is_paused else stored
    items[:] = _tail(items, lambda item: item.get("role") == "user", turns)
    items[0]["content"] = summary or items[0]["content"]
    return json.dumps(stored)


def adk(history, turns, summary):
    def is_from_user(event):
        return event["author"] == "user" and event["content"]["parts"][0]["text"]

    session = json.loads(history)
    session["events"] = _tail(session["events"], is_from_user, turns)
    session["events"][0]["content"]["parts"][0]["text"] = summary or "Go."
    return json.dumps(session)


def strands(history, turns, summary):
    def is_from_user(message):
        return message["role"] == "user" and "text" in message["content"][0]

    snapshot, waiting = pickle.loads(history)
    snapshot.data["messages"] = messages = _tail(snapshot.data["messages"], is_from_user, turns)
    messages[0]["content"][0]["text"] = summary or "Go."
    return pickle.dumps((snapshot, waiting))
