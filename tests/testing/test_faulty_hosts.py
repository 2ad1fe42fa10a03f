"""The suites pass sound services, and name what is wrong with faulty ones."""

import pytest

from palette import PaletteConfig
from palette.testing import IsolationSuite, TenantSuite
from tests.testing import faulty_hosts

pytestmark = pytest.mark.slow

for sound in (
    faulty_hosts.Service,
    faulty_hosts.SyncService,
    faulty_hosts.OneAtATime,
    faulty_hosts.Approves,
):
    for suite in (IsolationSuite, TenantSuite):
        name = f"Test{sound.__name__}{suite.__name__}"
        settings = {"driver": sound, "histories": 2, "configs": [PaletteConfig()]}
        globals()[name] = type(name, (suite,), settings)
del suite


@pytest.mark.parametrize(
    ("driver", "suite", "test", "failure"),
    [
        ("SharesTheCurrentSession", "Tenant", "same_time", "The concurrent call by ann"),
        ("SharesTheCurrentSession", "Isolation", "same_time", "root should see"),
        ("ApprovesEverything", "Tenant", "approval", "nobody has approved"),
        ("ApprovesEverything", "Isolation", "approved", "nobody has approved"),
        ("SharesTheCurrentUserBetweenThreads", "Tenant", "same_time", "The concurrent call by"),
        ("StoresTheStateUnderTheLatestChat", "Isolation", "same_time", "root should see"),
        ("TakesARetryForApproval", "Isolation", "approved", "nobody has approved"),
        ("RemembersAnApprovalForEveryone", "Tenant", "approval", "without its request"),
        ("ResumesWithTrue", "Tenant", "approval", "approved=True"),
        ("AnswersTheOldestRequest", "Tenant", "an_answer", "by ann should run*'user-vic'"),
        ("AnswersTheLatestRequest", "Tenant", "answers_at", "only * approved"),
        ("CachesResultsAcrossTenants", "Tenant", "its_own", "but it ran nothing"),
        ("StoresEveryChatUnderOneKey", "Tenant", "an_unlock", "only ann has searched"),
        ("KeepsATenantsFirstContext", "Tenant", "contexts", "'user-bea', but*'user-ann'"),
        ("RetriesARefusalAsTheHost", "Tenant", "role_holds", "vic, who is*may not use erase"),
        ("CallsHandlersDirectly", "Isolation", "guard_denies", "a guard denies it"),
        ("LeavesTheAgentWhenItPauses", "Isolation", "approved", "in the runtime"),
    ],
)
def test_a_suite_catches_and_names_a_bug(pytester, driver, suite, test, failure):
    pytester.makepyfile(f"""
        from palette.testing import {suite}Suite
        from tests.testing.faulty_hosts import {driver}

        class TestFaulty({suite}Suite):
            driver = {driver}
    """)
    result = pytester.runpytest_subprocess("-x", "--tb=short", "-k", test)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines([f"E *{failure}*"])
