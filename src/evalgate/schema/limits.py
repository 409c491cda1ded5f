"""The stated limits. Input past one is refused with a message that names it."""

MIB = 1024 * 1024

MAX_CASES = 100_000
MAX_REPEATS = 1000
# The runs added to one case, to tell whether it is broken or flaky.
MAX_RERUNS = 40
MAX_GRADERS = 200
MAX_THRESHOLDS = 1000
MAX_CASE_BYTES = 10 * MIB
MAX_OUTPUT_BYTES = 10 * MIB
MAX_REQUEST_BYTES = 64 * MIB
MAX_TURNS = 1000
MAX_STEPS = 10_000
MAX_DEPTH = 100
# Of a score or a metric. Any sum of such values, and so any average, is still finite.
MAX_VALUE = 1e100
