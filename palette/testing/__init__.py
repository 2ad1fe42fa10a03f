"""Isolation tests for your host. In `conftest.py`: `pytest_plugins = ["palette.testing"]`.

PYTEST_DONT_REWRITE: the assertions word their own failures.
"""

from palette.extras import needs

with needs("testing"):
    from palette.testing.assertions import assert_hidden, assert_no_leaks, assert_sees, build_tree
    from palette.testing.driver import Driver, RuntimeDriver
    from palette.testing.machine import state_machine
    from palette.testing.suite import IsolationSuite
    from palette.testing.tenants import TenantSuite

# Fixtures live apart, so that importing the suite does not define them.
pytest_plugins = ["palette.testing.fixtures"]

__all__ = [
    "Driver",
    "IsolationSuite",
    "RuntimeDriver",
    "TenantSuite",
    "assert_hidden",
    "assert_no_leaks",
    "assert_sees",
    "build_tree",
    "state_machine",
]
