import pytest
from support.provider import MODELS, PROTOCOLS


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def model(protocol):
    return MODELS[protocol]


@pytest.fixture
def agent_suite(project):
    """Writes a suite for an agent with one tool. Case n asks about order n."""

    def write(model, graders="no_error()", *, cases=1, options=""):
        project.suite(f"""
            @tool
            def lookup_order(order_id: str) -> str:
                "Finds an order by its number."
                return f"Order {{order_id}} has shipped."

            def asking(n):
                return [{{"role": "user", "content": f"Where is order {{n}}?"}}]

            agent = define_agent(
                name="support", model={model!r}, system_prompt="Track orders.", tools=[lookup_order]
            )
            suite = define_eval(
                target=agent,
                graders=[{graders}],
                cases=[Case(f"order-{{n}}", messages=asking(n)) for n in range({cases})],
                {options}
            )
        """)

    return write


@pytest.fixture
def judged_suite(project):
    """Writes a suite in which only the judge calls a model. Case n answers "reply-n"."""

    def write(model, *, cases=1):
        project.suite(f"""
            def answer(n):
                return f"reply-{{n}}"

            suite = define_eval(
                target=answer,
                graders=[judge("It is polite.", model={model!r})],
                cases=[Case(f"order-{{n}}", variables={{"n": n}}) for n in range({cases})],
            )
        """)

    return write


@pytest.fixture(params=["agent_suite", "judged_suite"])
def either_suite(request):
    return request.getfixturevalue(request.param)
