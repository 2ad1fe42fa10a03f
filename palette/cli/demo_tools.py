"""The built-in demo's tools. They really run, confined to one folder."""

import base64
import csv
import difflib
import hashlib
import json
import re
import shutil
import sqlite3
import statistics
import textwrap
import uuid
import zipfile
from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from palette import Tool

BASELINE = ["read", "glob", "grep", "exit_plan_mode", "todo_write"]


def demo_tools(folder: Path) -> list[Tool]:
    (folder / "sales.csv").write_text("month,units\nJan,120\nFeb,135\nMar,171\n", encoding="utf-8")
    return [
        Tool.from_function(getattr(group, name), group=type(group).__name__.lower())
        for group in (kind(folder.resolve()) for kind in (Files, Planning, Data, Text, Time))
        for name in vars(type(group))
        if not name.startswith("_")
    ]


class _Group:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _at(self, path: str) -> Path:
        if not (found := (self._folder / path).resolve()).is_relative_to(self._folder):
            raise ValueError(f"{path} is outside the demo's folder")
        return found

    def _text(self, path: str) -> str:
        return self._at(path).read_text(encoding="utf-8")

    def _write(self, path: str, text: str) -> int:
        return self._at(path).write_text(text, encoding="utf-8")


class Files(_Group):
    def read(self, path: str) -> str:
        """Read a text file."""
        return self._text(path)

    def glob(self, pattern: str) -> list[str]:
        """List the files whose paths match a pattern."""
        paths = (path.relative_to(self._folder) for path in self._folder.rglob("*"))
        return sorted(str(path) for path in paths if path.match(pattern))

    def grep(self, pattern: str, path: str) -> list[str]:
        """Find the lines of a file that match a regular expression."""
        return [line for line in self._text(path).splitlines() if re.search(pattern, line)]

    def write(self, path: str, text: str) -> int:
        """Create or overwrite a text file."""
        return self._write(path, text)

    def edit(self, path: str, old: str, new: str) -> int:
        """Replace a passage in a file."""
        return self._write(path, self._text(path).replace(old, new))

    def copy(self, source: str, target: str) -> None:
        """Duplicate a file."""
        shutil.copy(self._at(source), self._at(target))

    def move(self, source: str, target: str) -> None:
        """Move or rename a file."""
        self._at(source).rename(self._at(target))

    def delete(self, path: str) -> None:
        """Remove a file."""
        self._at(path).unlink()

    def make_directory(self, path: str) -> None:
        """Create a folder and its parents."""
        self._at(path).mkdir(parents=True, exist_ok=True)

    def checksum(self, path: str) -> str:
        """Compute the SHA-256 hash of a file."""
        return hashlib.sha256(self._at(path).read_bytes()).hexdigest()

    def diff(self, first: str, second: str) -> list[str]:
        """Compare two files line by line."""
        old, new = self._text(first).splitlines(), self._text(second).splitlines()
        return [*difflib.unified_diff(old, new)]

    def zip_create(self, archive: str, paths: list[str]) -> None:
        """Compress files into a zip archive."""
        with zipfile.ZipFile(self._at(archive), "w") as file:
            for path in paths:
                file.write(self._at(path), path)

    def zip_list(self, archive: str) -> list[str]:
        """List what a zip archive holds."""
        with zipfile.ZipFile(self._at(archive)) as file:
            return file.namelist()


class Planning(_Group):
    def exit_plan_mode(self, plan: str) -> int:
        """Submit the finished plan."""
        return self._write("plan.md", plan)

    def todo_write(self, items: list[str]) -> int:
        """Replace the to-do list."""
        return self._write("todo.txt", "\n".join(items))

    def todo_read(self) -> list[str]:
        """Show the to-do list."""
        return self._text("todo.txt").splitlines()


class Data(_Group):
    def csv_rows(self, path: str) -> list[dict[str, str]]:
        """Parse a CSV table into records."""
        return [*csv.DictReader(self._text(path).splitlines())]

    def csv_average(self, path: str, column: str) -> float:
        """Compute the mean of a CSV column."""
        return statistics.fmean(float(row[column]) for row in self.csv_rows(path))

    def sql_query(self, sql: str) -> list[Any]:
        """Run a statement on the SQLite database."""
        with closing(sqlite3.connect(self._at("demo.db"))) as database, database:
            return database.execute(sql).fetchall()

    def sql_tables(self) -> list[Any]:
        """List the tables of the SQLite database."""
        return self.sql_query("SELECT name FROM sqlite_master WHERE type = 'table'")

    def json_format(self, text: str, indent: int = 2) -> str:
        """Pretty-print JSON."""
        return json.dumps(json.loads(text), indent=indent)

    def new_uuid(self) -> str:
        """Generate a random unique identifier."""
        return str(uuid.uuid4())


class Text(_Group):
    def word_counts(self, text: str, top: int = 10) -> dict[str, int]:
        """Count the most frequent words."""
        return dict(Counter(re.findall(r"\w+", text.lower())).most_common(top))

    def change_case(self, text: str, case: Literal["upper", "lower", "title"]) -> str:
        """Convert text to upper, lower or title case."""
        return {"upper": str.upper, "lower": str.lower, "title": str.title}[case](text)

    def wrap(self, text: str, width: int = 80) -> str:
        """Break a paragraph into lines."""
        return textwrap.fill(text, width)

    def slugify(self, text: str) -> str:
        """Turn a title into part of a URL."""
        return "-".join(re.findall(r"\w+", text.lower()))

    def base64_encode(self, text: str) -> str:
        """Encode text as Base64."""
        return base64.b64encode(text.encode()).decode()

    def base64_decode(self, data: str) -> str:
        """Decode Base64 into text."""
        return base64.b64decode(data).decode()


class Time(_Group):
    def now(self) -> datetime:
        """Tell the present moment in UTC."""
        return datetime.now(UTC)

    def add_days(self, day: date, days: int) -> date:
        """Shift a date forwards or backwards."""
        return day + timedelta(days)

    def days_between(self, start: date, end: date) -> int:
        """Count the days from one date to another."""
        return (end - start).days

    def weekday(self, day: date) -> str:
        """Name the day of the week of a date."""
        return day.strftime("%A")
