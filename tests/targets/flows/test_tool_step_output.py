"""A declared flow's output is never the repr of what a tool returned."""


def test_a_tool_result_with_no_json_form_is_not_graded(project):
    project.suite("""
        class Response:
            text = "the password is hunter2"

        @tool
        def fetch(kind: str):
            results = {"object": Response(), "nested": {"r": [Response()]}, "unread": [iter("ab")]}
            return results.get(kind, {"text": "fine"})

        call = {"type": "tool-call", "tool": fetch, "args": {"kind": "{{kind}}"},
                "outputVariable": "got"}

        def suite_of(name, kinds, *later):
            return define_eval(
                target=define_flow(name=name, steps=[call, *later]),
                graders=[not_contains("password")],
                cases=[Case(f"{name}-{kind}", variables={"kind": kind}) for kind in kinds],
            )

        suites = [
            suite_of("last", ["object", "nested", "unread", "data"]),
            suite_of("quoted", ["object"], {"type": "template", "template": "Got {{got}}."}),
            suite_of("unused", ["object"], {"type": "template", "template": "Done."}),
        ]
    """)
    done = project.gate()
    assert done.statuses == {
        "last-object": "errored",
        "last-nested": "errored",
        "last-unread": "errored",
        "last-data": "passed",
        "quoted-object": "errored",
        "unused-object": "passed",
    }, done.output
    assert done.code == 1
    assert "Response, which has no JSON form" in done.output
