"""Validates arguments against the JSON Schemas found in practice, which are often not standard.

`validation` is the entry point. It first rewrites a schema as draft 2020-12 (`dialects`, and
`regexes` for patterns), and it repairs common mistakes in a model's arguments (`coercion`).

Schemas and arguments are untrusted, so three modules limit the work that they can cause:
`references` for `$ref`s, `backtracking` for patterns, and `union_cost` for Pydantic's unions.

`trimming` and `inlining` prepare a schema to be sent to a model.
"""
