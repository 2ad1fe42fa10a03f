"""The errors that a service may need to tell apart. Each is a `ValueError`."""


class DisposedAgentError(ValueError):
    """An agent is not alive: it has been disposed, or this runtime never had it."""


class DamagedStateError(ValueError):
    """A stored state or approval request cannot be read: it was changed, or is not one."""


class WrongTenantError(ValueError):
    """An agent, a run or a stored conversation belongs to another tenant."""
