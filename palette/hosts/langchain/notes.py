"""Keeps a note with a LangGraph node that pauses, for its next execution.

A resumed node runs again from its start, and each `interrupt()` returns the next of the node's
stored answers. Those answers are all that a paused node stores. So a note is put among them, as the
answer to an interrupt that is never raised.
"""

from typing import Any

from langchain_core.runnables import ensure_config
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME
from langgraph.types import interrupt

from palette.hosts.langchain.graph_runs import is_new_answer

Note = dict[str, Any]

_KEY = "palette_note"
_VERSION = 1


def scratchpad() -> Any:
    """Return LangGraph's answers and counters for this execution of the node."""
    return ensure_config()["configurable"][CONFIG_KEY_SCRATCHPAD]


def drop_old_answer() -> None:
    """Drop an earlier run's answer that names no interrupt. LangGraph offers it again and again."""
    node = scratchpad()
    if not is_new_answer(node.get_null_resume(False)):
        node.get_null_resume(True)


def write_note(note: Note) -> None:
    """Store a note, and drop any answer that waits, which was meant for another question."""
    node = scratchpad()
    node.resume[node.interrupt_counter() :] = [{_KEY: _VERSION, **note}]
    node.get_null_resume(True)
    ensure_config()["configurable"][CONFIG_KEY_SEND]([(RESUME, node.resume)])


def skip_to_latest_note() -> Note | None:
    """Return the latest note, if any. The next `interrupt()` gets the answer that follows it.

    A change to the note is stored if the node pauses again.
    """
    notes = [each for each in scratchpad().resume if isinstance(each, dict) and _KEY in each]
    while notes and interrupt(None) is not notes[-1]:
        pass
    return notes[-1] if notes else None
