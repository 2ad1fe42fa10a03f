"""The errors that end a parity case's runs. A case must declare each, or it could not fail."""

raised = []
"""The types of the errors since the test last cleared this."""


def record(error):
    raised.append(type(error).__name__)


def raises(*names):
    """Declares the errors with which a case's runs are meant to end."""

    def declare(case):
        case.errors = {*names}
        return case

    return declare
