"""What a query names, from DuckDB's own syntax tree."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from atdata.errors import ArgumentError

_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "json_each", "json_tree")
_LENGTH = re.compile(rb"""(?i)(?:len|length)\s*\(\s*(?:\w+|"[^"]+")\s*\)""")
_LONGEST = 1 << 20


@dataclass(frozen=True)
class Query:
    text: str
    tree: dict[str, Any]

    @staticmethod
    def of(connection: Any, text: Any, before: str = "") -> Query:
        """`before` is a line of ours, which an error doesn't show."""
        if not isinstance(text, str) or not text.strip() or len(text) > _LONGEST or "\0" in text:
            raise ArgumentError(f"A query is a str of up to {_LONGEST:,} characters, such as 'score > 0.5'.")
        try:
            [[found]] = connection.execute(
                "SELECT json_serialize_sql(?::VARCHAR)", [before + text]
            ).fetchall()
            tree = json.loads(found)
        except RecursionError:
            raise ArgumentError("The query is nested too deeply. Pass a long list as a parameter.") from None
        if tree["error"] and tree["error_type"] == "parser":
            at = min(max(int(tree.get("position", len(before))) - len(before), 0), len(text))
            raise ArgumentError(
                f"The query is malformed at character {at + 1:,}, after {text[max(at - 40, 0) : at]!r}: "
                f"{tree['error_message']}. Text goes in 'single' quotes, and odd names in double ones."
            )
        if tree["error"] or len(tree["statements"]) != 1:
            raise ArgumentError("A query is one SELECT, and can't change or write anything.")
        query = Query(before + text, tree["statements"][0]["node"])
        for node in query.nodes:
            name = node["function"].get("function_name") if node.get("type") == "TABLE_FUNCTION" else "range"
            if str(name).lower() not in _TABLE_FUNCTIONS:
                raise ArgumentError(
                    f"A query sees only the table ds, so it can't call {name}. It may call "
                    f"{', '.join(_TABLE_FUNCTIONS)}."
                )
        return query

    @cached_property
    def nodes(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        pending: list[Any] = [self.tree]
        while pending:
            if type(node := pending.pop()) is dict:
                found.append(node)
            pending += [
                one for one in (node.values() if type(node) is dict else node) if type(one) in (dict, list)
            ]
        return found

    @property
    def is_one_filter(self) -> bool:
        """Whether all that follows WHERE is one condition."""
        others = ("modifiers", "group_expressions", "group_sets", "having", "qualify", "sample")
        return self.tree["type"] == "SELECT_NODE" and not any(map(self.tree.get, others))

    @property
    def names(self) -> list[list[str]]:
        """Each reference to a column, cut at its dots."""
        columns = [node["column_names"] for node in self.nodes if node.get("class") == "COLUMN_REF"]
        return columns + [[name] for node in self.nodes for name in node.get("using_columns", ())]

    @property
    def needs_all(self) -> bool:
        """Whether it uses columns without naming them."""
        tables = {str(n.get("alias") or "ds").lower() for n in self.nodes if n.get("type") == "BASE_TABLE"}
        return any(len(name) == 1 and name[0].lower() in tables for name in self.names) or any(
            node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
            or node.get("type") in ("PIVOT", "SHOW_REF")
            or node.get("ref_type") == "NATURAL"
            or (node.get("type") == "BASE_TABLE" and node.get("column_name_alias"))
            for node in self.nodes
        )

    def lengths(self) -> list[tuple[int, int, str]]:
        """Return the bytes at which a plain condition has `len(field)`, and that field's name."""
        if any(node.get("class") in ("SUBQUERY", "LAMBDA") for node in self.nodes):
            return []
        calls = (node for node in self.nodes if node.get("class") == "FUNCTION" and "query_location" in node)
        text = self.text.encode()
        found = (_LENGTH.match(text, at) for node in calls if (at := node["query_location"]) < len(text))
        return sorted(
            (m.start(), m.end(), m[0].decode().partition("(")[2][:-1].strip().strip('"')) for m in found if m
        )
