"""Records searches and the calls that they led to, so that the ranking can learn from them.

`journal` is the entry point, and describes the flow of data. The other modules are:

- Collecting events: `recorder`, `events`, `conversations` and `tenants`.
- Deciding which query led to a call: `credit`.
- Learning: `lessons` (one query), `tenant_lessons` (one tenant) and `learning` (all tenants).
- Synchronising with the database: `writer`, `replica` and `recording`.
- Storage: `database`, `tables`, `rows` and `migration`.
- Statistics for `palette report` and `palette eval`: `report`.
"""

from palette.extras import needs

with needs("journal"):
    from palette.journal.journal import Journal

__all__ = ["Journal"]
