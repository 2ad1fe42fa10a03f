import pytest


@pytest.fixture
def parents(runtime):
    parents = []
    runtime.signals.agent_created.connect(lambda _, agent: parents.append(agent.parent))
    yield parents
    assert not [*runtime.agents]
