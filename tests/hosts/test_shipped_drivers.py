"""The isolation suite on each adapter of ours, with a growing and with a fixed list."""

import pytest

from palette import PaletteConfig
from palette.testing import IsolationSuite, TenantSuite, drivers
from tests.hosts.script import FRAMEWORKS, stack


def add_suite(driver, fixed, marks=(), **settings):
    name = f"Test{driver.__name__}{'Fixed' * fixed}"
    driver = type(driver.__name__, (driver,), {"fixed": fixed or driver.fixed})
    settings |= {"driver": driver, "pytestmark": [*marks]}
    globals()[name] = type(name, (IsolationSuite,), settings)
    globals()[f"{name}Tenants"] = type(f"{name}Tenants", (TenantSuite,), {"driver": driver})


for name in drivers.__all__:
    for fixed in (False,) if name in ("AnthropicDriver", "ResponsesDriver") else (False, True):
        add_suite(
            getattr(drivers, name),
            fixed,
            [pytest.mark.slow] * (name != "SessionDriver"),
            histories=10,
        )

for framework in FRAMEWORKS:
    driver = getattr(stack(framework), stack(framework).__all__[0])
    opposite = PaletteConfig(enforce=False, share_with_ancestors=False)
    for fixed, config in ((False, PaletteConfig()), (True, opposite)):
        add_suite(driver, fixed, [pytest.mark.slow], histories=2, configs=[config])
