"""Names the queues: those that every worker takes from, and those for workers with certain code.

The names are stored with queued work.
"""

from evalgate.service.jobs import LIGHT_JOBS

WORKFLOW = "evalgate_job"
_HEAVY, _LIGHT = "jobs", "light_jobs"
_JOBS_AT_ONCE = {_HEAVY: 4, _LIGHT: 64}


def queue_of(job: str, signature: str = "") -> str:
    """Name a job's queue: with no signature, the one that every worker takes from."""
    return _name(_LIGHT if job in LIGHT_JOBS else _HEAVY, signature)


def queues_of(signature: str = "") -> dict[str, int]:
    """Map a signature's queues to how many of their jobs a worker takes at once."""
    return {_name(shared, signature): limit for shared, limit in _JOBS_AT_ONCE.items()}


def signature_of(queue: str) -> str:
    shared, _, signature = queue.partition("@")
    return signature if shared in _JOBS_AT_ONCE else ""


def _name(shared: str, signature: str) -> str:
    return f"{shared}@{signature}" if signature else shared
