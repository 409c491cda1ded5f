import asyncio

import pytest
from support.stored import Blocking, definition

from evalgate import Case, contains, define_eval, no_error
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.service.context import Caller
from evalgate.service.dispatch import perform

NO_ERROR, HI, BYE = no_error().wire, contains("hi").wire, contains("bye").wire
NEEDS_EXPECTED = {"kind": "matches_expected"}


@pytest.fixture
def api(tmp_path, database_url):
    with Blocking(tmp_path, database_url) as backend:
        yield backend


def repo(*names):
    cases = [Case(name, variables={"n": 1}, expect=[contains("hi")]) for name in names]
    return define_eval(target={"flow": "bot"}, graders=[no_error()], cases=cases).definition


def ensured(api, *names):
    suite = api.get_suite(id=api.ensure(repo(*names))["suiteId"])
    return suite["id"], {case["name"]: case["id"] for case in suite["cases"]}


def graders_by_case(api, name="flow:bot"):
    return {c["name"]: c["expect"] for c in api.pull_suite(name=name)["definition"]["cases"]}


def drift(api, suite_id):
    return {entry["name"]: entry["change"] for entry in api.get_drift(id=suite_id)["drift"]}


def test_a_case_replaces_or_inherits_the_graders_and_an_ensured_one_keeps_its_own(api):
    suite_id, _ = ensured(api, "a")
    added = [{"name": "inherits"}, {"name": "own", "graders": [HI]}, {"name": "no", "graders": []}]
    cases = api.add_cases(id=suite_id, cases=added)["cases"]
    assert [case["graders"] for case in cases] == [None, [HI], []]
    api.update_suite(id=suite_id, graders=[BYE])
    assert graders_by_case(api) == {"a": [BYE, HI], "inherits": [BYE], "own": [HI], "no": []}
    assert "a" not in drift(api, suite_id)
    api.update_case(id=suite_id, caseId=cases[1]["id"], graders=None)
    assert graders_by_case(api)["own"] == [BYE]


def test_a_grader_that_moves_between_case_and_suite_follows_its_new_owner(api):
    suite_id = api.ensure(definition("a"))["suiteId"]
    api.ensure(definition("a", graders=[NO_ERROR]))
    assert graders_by_case(api) == {"a": [NO_ERROR]}
    api.update_suite(id=suite_id, graders=[HI])
    assert graders_by_case(api) == {"a": [HI]}


@pytest.mark.parametrize(
    ("edit", "source", "result"),
    [
        ({"description": "new"}, "api", "unchanged"),
        ({"graders": [BYE]}, "api", "updated"),
        ({"recordedToolMode": "continue"}, "api", "updated"),
        ({"graders": [NO_ERROR], "name": "flow:bot", "isDefault": True}, "sdk", "unchanged"),
    ],
)
def test_what_a_suite_edit_stamps_and_invalidates(api, edit, source, result):
    suite_id, _ = ensured(api, "a")
    assert api.update_suite(edit, id=suite_id)["lastModifiedSource"] == source
    reply = api.ensure(repo("a"))
    assert (reply["result"], reply.get("archived")) == (result, None)
    assert api.pull_suite(name="flow:bot")["definition"] == repo("a")


def test_case_edits_survive_an_unchanged_ensure_as_drift(api):
    suite_id, ids = ensured(api, "edited", "off", "gone", "old", "noted")
    api.add_cases(id=suite_id, cases=[{"name": "added", "origin": "imported"}])
    api.update_case(id=suite_id, caseId=ids["edited"], input={"variables": {"n": True}})
    api.update_case(id=suite_id, caseId=ids["off"], enabled=False)
    api.update_case(id=suite_id, caseId=ids["old"], name="new")
    api.update_case(id=suite_id, caseId=ids["noted"], notes="seen in March")
    api.delete_case(id=suite_id, caseId=ids["gone"])

    reply = api.ensure(repo(*ids))
    assert (reply["result"], reply["drifted"]) == ("unchanged", True)
    assert api.get_suite(id=suite_id)["lastModifiedSource"] == "sdk"
    assert drift(api, suite_id) == {
        "edited": "edited",
        "off": "disabled",
        "gone": "deleted",
        "old": "deleted",
        "new": "added",
        "added": "added",
    }
    assert [c["name"] for c in api.get_drift(id=suite_id)["cases"]] == ["edited", "new", "added"]
    assert list(graders_by_case(api)) == ["edited", "new", "noted", "added"]


def test_an_edit_that_is_undone_is_no_drift(api):
    suite_id, ids = ensured(api, "a", "b")
    api.update_case(id=suite_id, caseId=ids["a"], name="z", expected="x", enabled=False)
    api.update_case(id=suite_id, caseId=ids["a"], name="a", expected=None, enabled=True)
    api.delete_case(id=suite_id, caseId=ids["b"])
    again = {"name": "b", "input": {"variables": {"n": 1}}, "graders": [NO_ERROR, HI]}
    api.add_cases(id=suite_id, cases=[again])
    assert "drifted" not in api.ensure(repo("a", "b"))
    assert "archived" not in api.ensure(repo("c"))


@pytest.mark.slow
def test_a_converge_archives_what_was_authored_elsewhere_and_restore_brings_it_back(api):
    suite_id, ids = ensured(api, "a", "off")
    taken_in = {"name": "b", "input": {"variables": {"n": 1}}, "graders": [NO_ERROR, HI]}
    api.add_cases(id=suite_id, cases=[{"name": "x", "notes": "n", "origin": "fpo"}, taken_in])
    api.update_case(id=suite_id, caseId=ids["a"], graders=[BYE])
    api.update_case(id=suite_id, caseId=ids["off"], enabled=False)

    wanted = repo("a", "off", "b")
    assert api.ensure(wanted, dryRun=True)["archived"] == ["a", "x"]
    assert api.ensure(wanted)["archived"] == ["a", "x"]
    assert api.pull_suite(name="flow:bot")["definition"] == wanted
    assert drift(api, suite_id) == {}

    with pytest.raises(NotFound):
        api.restore_cases(id=suite_id, names=["x", "never"])
    (case,) = api.restore_cases(id=suite_id, names=["x"])["cases"]
    assert (case["notes"], case["origin"], case["graders"]) == ("n", "fpo", None)
    api.update_case(id=suite_id, caseId=ids["a"], graders=[HI])
    api.restore_cases(id=suite_id)
    assert graders_by_case(api)["a"] == [BYE]
    assert drift(api, suite_id) == {"a": "edited", "x": "added"}
    assert [case["graders"] for case in api.list_archived(id=suite_id)["cases"]] == [[HI]]


@pytest.mark.slow
def test_a_refused_write_names_the_field_and_changes_nothing(api):
    suite_id, ids = ensured(api, "a", "b")
    before = api.get_suite(id=suite_id)
    new = {"name": "new", "flowId": before["flowId"]}

    def adding(case):
        return "add_cases", {"id": suite_id, "cases": [{"name": "fine"}, {"name": "c"} | case]}

    bad_case = {"name": "a", "expect": [{"kind": "nope"}]}
    for (operation, request), refusal, path in [
        (adding({"name": "a"}), Conflict, "cases[1].name"),
        (adding({"name": "fine"}), Conflict, "cases[1].name"),
        (adding({"graders": [{"kind": "nope"}]}), Invalid, "cases[1].graders[0].kind"),
        (adding({"graders": [NEEDS_EXPECTED]}), Invalid, "cases[1].expected"),
        (adding({"graders": [HI] * 201}), Invalid, "cases[1].graders"),
        (adding({"input": {"variables": 1}}), Invalid, "cases[1].input.variables"),
        (adding({"input": {"variables": {"v": "x" * 11_000_000}}}), Invalid, "cases[1]"),
        (("update_case", {"id": suite_id, "caseId": ids["a"], "name": "b"}), Conflict, "name"),
        (("update_suite", {"id": suite_id, "flowId": "other"}), Invalid, "flowId"),
        (("update_suite", {"id": suite_id, "graders": [NEEDS_EXPECTED]}), Invalid, "graders"),
        (("update_suite", {"id": suite_id, "graders": [HI] * 200}), Invalid, "graders"),
        (("create_suite", new | {"cases": [{"name": "a"}] * 2}), Conflict, "cases[1].name"),
        (("create_suite", {"name": "new"}), Invalid, "flowId"),
        (("ensure_suite", {"name": "new"}), Invalid, "contentHash"),
        (
            ("ensure_suite", {"name": "flow:bot", "definition": definition(cases=[bad_case])}),
            Invalid,
            "definition.cases[0].expect[0].kind",
        ),
    ]:
        with pytest.raises(refusal) as caught:
            api.call(operation, request)
        assert caught.value.details[0]["path"] == path
    with pytest.raises(Conflict, match="already named"):
        api.create_suite(new, name="flow:bot")
    assert api.get_suite(id=suite_id) == before
    assert api.list_suites()["total"] == 1


def test_listing_pages_and_filters_and_a_target_has_one_default(api):
    flow_id = api.get_suite(id=ensured(api, "a")[0])["flowId"]
    api.ensure(definition("a", name="other", target={"agent": "helper"}))
    for name in "xy":
        cases = [{"name": "on"}, {"name": "off", "enabled": False}]
        api.create_suite(name=name, flowId=flow_id, isDefault=True, cases=cases)
    page = api.list_suites(flowId=flow_id, limit="2")
    assert (page["count"], page["total"]) == (2, 3)
    assert [
        (s["name"], s["isDefault"], s["caseCount"], s["enabledCaseCount"]) for s in page["suites"]
    ] == [("y", True, 2, 1), ("x", False, 2, 1)]
    with pytest.raises(NotFound):
        api.create_suite(name="z", agentId=flow_id)


def test_runs_outlive_their_suite(api):
    run_id = api.start("a")
    (suite,) = api.list_suites()["suites"]
    assert suite["latestRun"]["runId"] == run_id
    updated = api.update_suite(id=suite["id"], baselineBatchExecutionId=run_id)
    assert updated["baselineBatchExecutionId"] == run_id
    api.delete_suite(id=suite["id"])
    assert api.list_suites()["total"] == 0
    assert api.get_run(runId=run_id)["name"] == "flow:bot"


def test_another_account_sees_nothing(api):
    suite_id, ids = ensured(api, "a")
    flow_id = api.get_suite(id=suite_id)["flowId"]
    own, case = {"id": suite_id}, {"id": suite_id, "caseId": ids["a"]}
    requests = {
        **dict.fromkeys(("get_suite", "update_suite", "delete_suite", "get_drift"), own),
        **dict.fromkeys(("list_archived", "restore_cases"), own),
        **dict.fromkeys(("update_case", "delete_case"), case),
        "add_cases": own | {"cases": [{"name": "b"}]},
        "create_suite": {"name": "new", "flowId": flow_id},
        "pull_suite": {"name": "flow:bot"},
    }
    for operation, request in requests.items():
        with pytest.raises(NotFound):
            asyncio.run(perform(api.backend._service, Caller("other"), operation, request))


@pytest.mark.slow
@pytest.mark.parametrize(
    "odd", ["a\0b\\u0000", "\ud800", "x" * 1_000_000], ids=["nul", "half", "big"]
)
def test_any_text_is_stored_exactly_or_refused(api, odd):
    wanted = definition(odd, name=odd, target={"flow": odd})
    wanted["cases"][0]["input"] = {"variables": {odd: odd}}
    suite_id = api.ensure(wanted)["suiteId"]
    assert api.pull_suite(name=odd)["definition"] == wanted
    added = {"name": f"{odd}2", "input": {"variables": {odd: odd}}}
    (case,) = api.add_cases(id=suite_id, cases=[added])["cases"]
    assert (case["name"], case["input"]) == (added["name"], added["input"])
    for operation, request in {
        "get_suite": {"id": odd},
        "delete_case": {"id": suite_id, "caseId": odd},
        "create_suite": {"name": "new", "flowId": odd},
        "update_suite": {"id": suite_id, "baselineBatchExecutionId": odd},
        "pull_flow": {"name": odd},
        "restore_cases": {"id": suite_id, "names": [odd]},
    }.items():
        with pytest.raises((Invalid, NotFound)):
            api.call(operation, request)
