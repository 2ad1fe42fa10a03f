"""What the scripted model does. A task maps each tool that it needs to its labelled query."""

import json
import re

TEXT = "x" * 500
"""Each result and each answer."""


def request_for(tasks):
    return " ".join(query for task in tasks for query in task.values())


class Script:
    """The steps of one job, for `ModelServer`. Keeps each reply, so that it can be billed."""

    def __init__(self, server, behaviour, tasks, sub_agents):
        self._server, self.replies = server, []
        self._steps = self._job(behaviour, tasks, sub_agents)

    def pop(self, _):
        self.replies.append(next(self._steps))
        return self.replies[-1]

    def _job(self, behaviour, tasks, sub_agents):
        for task in tasks:
            if sub_agents:
                yield "delegate", {"task": request_for([task])}
            yield from behaviour(task, self._last_message)
            yield TEXT
        if sub_agents:
            yield TEXT

    def _last_message(self):
        request = self._server.requests[-1]
        return json.dumps((request.get("messages") or request["contents"])[-1])


def direct(name):
    return name, {}


def through(dispatcher):
    return lambda name: (dispatcher, {"name": name, "arguments": {}})


def calls_alone(task, last_message):
    yield from map(direct, task)


def loads_by_name(task, last_message):
    """The catalog names each tool, and the model is taken to recognise the right ones."""
    yield "tool_search", {"names": [*task]}
    yield from map(through("tool_call"), task)


def searches(search, call, is_loaded=None):
    """One search for each tool. After a miss comes a second, by its name, which is taken to hit."""

    def behaviour(task, last_message):
        for name, query in task.items():
            yield search(query)
            pattern = is_loaded or r"{name}(?![\w-])"
            if not re.search(pattern.format(name=re.escape(name)), last_message()):
                yield search(name)
            yield call(name)

    return behaviour
