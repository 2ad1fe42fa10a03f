"""Reads labelled queries from CSV, a JSON list or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from palette.files import read_text, reading, without_comments
from palette.runtime import normalized

MAX_QUERIES_BYTES = 50_000_000

# Accepted column names. If a file has several, the first in these lists is used.
_QUERY_COLUMNS = "query question prompt utterance request input message text task"
_TOOL_COLUMNS = (
    "relevant relevant_tools expected_tool expected_tools correct_tool target_tool tool tools "
    "tool_name tool_names expected function function_name label labels target gold answer"
)
_SHAPE = '{"query": "...", "relevant": ["tool"]}'
_DELIMITERS = ",;\t|"
_NAMES_IN_CELL = re.compile(r"[^\s,;|\[\]\"']+(?: [^\s,;|\[\]\"']+)*").findall

Row = dict[str, Any]


class Labelled(NamedTuple):
    place: str
    """The query's location in its file, such as `line 3`."""
    query: str
    relevant: list[str]
    """The correct tools, any one of which is a hit. Empty if the query has no right answer."""


def read_queries(path: Path) -> list[Labelled]:
    """Return the queries of a file. Raises ValueError with the location of any mistake."""
    with reading(path):
        text = read_text(path, MAX_QUERIES_BYTES)
        is_json = text.lstrip().startswith(("[", "{", "//", "/*"))
        rows = _json_rows(without_comments(text)) if is_json else _table_rows(text)
        queries = [_labelled(place, row) for place, row in rows]
        if not any(each.relevant for each in queries):
            raise ValueError("it has no query with a `relevant` tool.")
    return queries


def _json_rows(text: str) -> Iterator[tuple[str, Any]]:
    """Yield the objects in a sequence of JSON values, each of which is one object or a list."""
    decoder, skip_space = json.JSONDecoder(), re.compile(r"\S").search
    end, line = 0, 1
    while start := skip_space(text, end):
        line += text.count("\n", end, start.start())
        value, end = decoder.raw_decode(text, start.start())
        if isinstance(value, list):
            yield from ((f"entry {number}", each) for number, each in enumerate(value, start=1))
        else:
            yield f"line {line}", value
        line += text.count("\n", start.start(), end)


def _table_rows(text: str) -> Iterator[tuple[str, Row]]:
    """Yield the rows below the header. Lines above the header, such as a title, are skipped."""
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            header = next(filter(_is_header, reader), None)
            if header is None:
                continue
            for cells in reader:
                if any(map(str.strip, cells[len(header) :])):
                    raise csv.Error(f"it has more cells than the header. Quote a {delimiter!r}")
                if any(map(str.strip, cells)) and cells != header:
                    padded = [*cells, *[""] * len(header)]
                    yield f"line {reader.line_num}", dict(zip(header, padded, strict=False))
            return
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num}: {error}.") from None
    raise ValueError(
        f"it needs a header with the columns `query` and `tool`, or JSON such as {_SHAPE}."
    )


def _is_header(cells: list[str]) -> bool:
    return all(_column(cells, names) is not None for names in (_QUERY_COLUMNS, _TOOL_COLUMNS))


def _column(keys: list[str], usual_names: str) -> str | None:
    """Return the key that matches the earliest of the space-separated `usual_names`."""
    by_normalized = {normalized(key): key for key in keys}
    for name in usual_names.split():
        if key := by_normalized.get(normalized(name)):
            return key
    return None


def _labelled(place: str, row: Any) -> Labelled:
    keys = [*row] if isinstance(row, dict) else []
    query_key, tools_key = _column(keys, _QUERY_COLUMNS), _column(keys, _TOOL_COLUMNS)
    if query_key is None or tools_key is None:
        missing = "query" if query_key is None else "relevant"
        raise ValueError(f"{place}: {missing} is missing. Write {_SHAPE}.")
    query, tools = row[query_key], row[tools_key]
    if isinstance(tools, str | None):
        tools = _NAMES_IN_CELL(tools or "")
    is_list_of_names = isinstance(tools, list) and all(isinstance(each, str) for each in tools)
    if not (isinstance(query, str) and is_list_of_names):
        raise ValueError(f"{place}: the query and its tools must be text. Write {_SHAPE}.")
    return Labelled(place, query.strip(), [name.strip() for name in tools])
