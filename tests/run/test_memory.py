import resource

import psutil
import pytest

from tf2rl_ports.parallel import resources


@pytest.mark.parametrize(("kind", "used"), [(resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")])
def test_a_ulimit_bounds_the_memory_available(kind, used):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), used) + 10**8, before[1]))
    try:
        available = resources.available_bytes()
    finally:
        resource.setrlimit(kind, before)
    assert available == pytest.approx(10**8, rel=0.2)
