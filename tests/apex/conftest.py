import pytest

from tf2rl_ports.ports.apex.cluster.roles import TOKEN_VARIABLE


@pytest.fixture(scope="package", autouse=True)
def token():
    """Keeps the tests out of the user's home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TOKEN_VARIABLE, "the tests' token")
        yield
