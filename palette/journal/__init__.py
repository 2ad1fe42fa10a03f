"""Records searches and what came of them, and lets the ranking learn from that."""

from palette.extras import needs

with needs("journal"):
    from palette.journal.journal import Journal

__all__ = ["Journal"]
