import subprocess
import sys

import pytest

FIRST_REQUESTS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

from evalgate.service.operations import OPERATIONS
from evalgate.schema.refusals import Invalid
from evalgate.service.dispatch import _validated

def ask(name):
    together.wait()
    with suppress(Invalid):
        _validated(name, {"runId": "r", "results": [{"case": "a"}]})

together = Barrier(8)
sys.setswitchinterval(1e-6)
with ThreadPoolExecutor(8) as threads:
    for name in OPERATIONS:
        list(threads.map(ask, [name] * 8))
"""


@pytest.mark.slow
def test_the_first_requests_of_a_process_may_arrive_together():
    done = subprocess.run([sys.executable, "-c", FIRST_REQUESTS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
