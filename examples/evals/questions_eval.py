"""Cases from a spreadsheet, and custom graders."""

from support_bot import support

from evalgate import check, define_eval, load_cases, not_called_tool


def states_the_fact(run):
    return run.expected in run.text, f"the reply should mention {run.expected!r}"


def comes_from_the_help_centre(run):
    articles = [call.output for call in run.tool_calls if call.name == "search_help"]
    return run.text in articles, f"the reply is none of the articles found: {articles}"


suite = define_eval(
    name="questions",
    target=support,
    graders=[
        check(states_the_fact),
        check(comes_from_the_help_centre),
        not_called_tool("escalate"),
    ],
    cases=load_cases("questions.csv"),
)
