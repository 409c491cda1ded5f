"""An exported name is kept forever, so adding one is a decision that shows up here."""

import subprocess
import sys

import evalgate

PUBLIC = """
    Case DefinitionError EvalgateError Expected FlowContext Run Suite Unavailable __version__
    called_tool check completed contains define_calibration define_eval flow json_field
    json_schema latency length load_cases matches_expected max_tokens max_tool_calls no_error
    not_called_tool not_contains numeric ran_step record_context record_messages record_usage
    regex similarity step_order tool tool_calls tool_order used_no_tools valid_json
    command_target contains_all contains_any equals not_regex starts_with
    cost current_model current_variant define_agent define_flow http_target judge judges
    RUN_FINISHED scored
    metric label average_precision mrr ndcg_at_k precision_at_k recall_at_k
    Client Conflict Forbidden Invalid LimitReached NotFound Refusal Unauthorized
    mean percentile pass_rate accuracy f1 precision recall kappa
    Turn SimulatedUser simulated_user mockable one_of
    contains_json load_suites negate not_imported weighted
"""


def test_exported_names():
    assert sorted(evalgate.__all__) == sorted(PUBLIC.split())
    assert all(getattr(evalgate, name) is not None for name in evalgate.__all__)


def test_importing_loads_no_heavy_library():
    heavy = {"alembic", "httpx", "jsonschema", "pydantic", "regex", "rich", "sqlalchemy", "yaml"}
    code = "from evalgate import *; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not heavy.intersection(loaded)
