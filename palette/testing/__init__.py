"""Isolation tests for your host. In `conftest.py`: `pytest_plugins = ["palette.testing"]`.

You write a `Driver` that operates your host, and subclass `IsolationSuite` or `TenantSuite`.

`suite` and `tenants` hold the tests, whose steps are in `trial` and `tenant_trial`. A trial
compares the host with the reference implementation in `model`, and `machine` generates random steps
for it. `overlap` forces requests to run concurrently, and `stepper` runs sync and async drivers
alike. `assertions` and `fixtures` are for your own tests, and `drivers` has the drivers for the
library's adapters.

PYTEST_DONT_REWRITE: the assertions write their own failure messages.
"""

from palette.extras import needs

with needs("testing"):
    from palette.testing.assertions import assert_hidden, assert_no_leaks, assert_sees, build_tree
    from palette.testing.driver import Driver, RuntimeDriver
    from palette.testing.machine import state_machine
    from palette.testing.suite import IsolationSuite
    from palette.testing.tenants import TenantSuite

# The fixtures are in a separate module, so that importing the suite does not define them.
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
