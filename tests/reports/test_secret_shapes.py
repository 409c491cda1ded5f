"""Each shape of secret is planted in a run, and looked for in all that the run leaves."""

import base64
import json
import subprocess
import sys

import pytest
from support.project import SCRIPTS
from support.server import wait_until

from evalgate.schema.secrets import mask

LONG = "sk-Lq93nVx71KpTz04RbWm58HcYd26JfGs90AeUo47NiXv15BtMw"
PLANTED = {
    "webhook": "Wh7Kq2Zr9Xp4Lm8Tn3Vb6Yc1",
    "query": "q8Rt5Yu2Io9Pa4Sd",
    "account": "Ac5Zx8Cv+1Bn4Mq/7We0Rt3Yu==",
    "first": "first-7Hj2Kl9Qw4",
    "second": "second-3Df6Gh1Zx8",
    "overridden": "old-5Tg8Yh2Uj6Ik",
    "late": "late-9Ol3Pk7Mn1Bv",
    "child": "child-4Ws7Ed0Rf3Tg",
    "basic": "basic-2Qa5Zs8Xd1Cf",
}
ENVIRONMENT = {
    "SLACK_WEBHOOK_URL": f"https://hooks.example/services/T01/B01/{PLANTED['webhook']}",
    "SEARCH_URL": f"https://search.example/find?index=products&api_key={PLANTED['query']}",
    "STORAGE": f"AccountName=shopfiles;AccountKey={PLANTED['account']};Suffix=core.example",
    "API_KEYS": f"{PLANTED['first']},{PLANTED['second']}",
    "SHOP_TOKEN": "new-1Az4Sx7Dc0Fv",
    "CHILD_KEY": PLANTED["child"],
    "LONG_KEY": LONG,
    "SHOP_PASSWORD": PLANTED["basic"],
}
SUITE = """
    import base64, json, os, subprocess
    from unittest.mock import patch
    import httpx, pydantic

    planted = json.loads(open("planted.json").read())

    class Config(pydantic.BaseModel):
        port: int

    def bot(shape):
        text = planted.get(shape, "")
        if shape == "late":
            with patch.dict(os.environ, SESSION_TOKEN=text):
                pass
        if shape == "basic":
            pairs = (f"{user}:{text}".encode() for user in ("a", "ab", "abc"))
            text = " ".join(f"Basic {base64.b64encode(pair).decode()}" for pair in pairs)
        if shape == "child":
            script = 'printf "out %.9s" $CHILD_KEY; sleep 0.1; echo ${CHILD_KEY#?????????}'
            subprocess.run(f"{script}; echo err $CHILD_KEY > /dev/stderr", shell=True)
        if shape == "cut":
            Config(port=os.environ["LONG_KEY"])
        print(text)
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
        httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        return f"saw {text} in products of shopfiles"

    suite = define_eval(target=bot, cases=[
        Case(shape, variables={"shape": shape}, expect=[contains("absent")])
        for shape in [*planted, "cut"]
    ])
"""


@pytest.mark.slow
def test_no_shape_of_secret_is_in_anything_that_a_run_leaves(project, provider):
    provider.script(lambda call: "Fine.")
    project.write("pyproject.toml", "")
    project.write(".env", f"SHOP_TOKEN={PLANTED['overridden']}")
    project.write("planted.json", json.dumps(PLANTED))
    project.suite(SUITE)
    out = project.root / "out"
    out.mkdir()
    flags = [f"--{kind}={out / kind}" for kind in ("json", "junit", "markdown", "html", "record")]

    done = project.cli(
        "run", *flags, f"--db=sqlite:///{out / 'db'}", env=ENVIRONMENT | provider.env("openai")
    )

    assert done.code == 1, done.output
    left = {p: p.read_bytes().decode(errors="replace") for p in out.rglob("*") if p.is_file()}
    assert len(left) >= 5 + len(PLANTED)
    pairs = (f"{user}:{PLANTED['basic']}".encode() for user in ("a", "ab", "abc"))
    encoded = [base64.b64encode(pair).decode()[8:20] for pair in pairs]
    for place, text in {"console": done.output, **left}.items():
        for secret in (*PLANTED.values(), LONG[:12], LONG[-12:], *encoded):
            assert secret not in text, place
    assert "out [masked:CHILD_KEY]\n" in done.stdout
    assert "err [masked:CHILD_KEY]\n" in done.stderr
    assert "saw [masked:SEARCH_URL] in products of shopfiles" in left[out / "json"]
    assert "'[masked:LONG_KEY]...[masked:LONG_KEY]'" in left[out / "json"]


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("OTLP_HEADERS", "team=shop,Authorization=Bearer h4Jk7Lp0Qs3", "h4Jk7Lp0Qs3"),
        ("DATABASE", "Server=db;Pwd=two w0rds&more;Port=1", "two w0rds&more"),
        ("DATABASE", "host=db password='qu0ted pass' port=1", "qu0ted pass"),
        ("BLOB_URL", "https://blob.example/a?sv=2024&sig=Ab3%2BCd6%2FEf9%3D", "Ab3+Cd6/Ef9="),
        ("ALERTS", "https://chat.example/api/webhooks/12/Zq1Xw4Ce7Vr0", "Zq1Xw4Ce7Vr0"),
        ("TEAM_API_KEYS", '["listed-one", "listed-two"]', "listed-two"),
        ("SHOP_AUTH", "Bearer t6Yh9Uj2Ik5", "t6Yh9Uj2Ik5"),
        ("SERVICES", '{"mail": {"apiKey": "m1Nb4Vc7Xz0"}}', "m1Nb4Vc7Xz0"),
        ("SIGNING_KEY", "-----BEGIN KEY-----\nMIIEv0AbC3dE6fG9\n-----END", "MIIEv0AbC3dE6fG9"),
    ],
)
def test_a_secret_inside_a_value_is_masked_alone(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert mask(f"got {secret}.") == f"got [masked:{name}]."


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("SORT_KEY", "updated_at", "by updated_at"),
        ("USE_AUTH", "disabled", "it is disabled"),
        ("SECRET_BACKEND", "environment", "from the environment"),
        ("SORT_KEYS", "created_at,customerName", "by created_at, then customerName"),
        (
            "LIST_URL",
            "https://a.example/?sort_key=order_total&author=someone42",
            "order_total someone42",
        ),
        ("ORDER_WEBHOOK_URL", "http://localhost/webhooks/order-created", "webhooks/order-created"),
        ("BUS", "SharedAccessKeyName=RootManager1;authSource=accounts", "RootManager1 accounts"),
        ("CLOUD_CREDENTIALS", '{"project_id": "shop-prod-1234"}', "shop-prod-1234"),
        ("VENDOR_KEY", "sk-ant-api03-Zr8Tq1Wm5Xn9Yb3", "keys look like sk-ant-api03-..."),
        ("OTHER_KEY", "secret-4Rf7Tg0Yh3-testing", "it is a secret... testing...testing"),
    ],
)
def test_ordinary_text_is_left_alone(monkeypatch, name, value, text):
    monkeypatch.setenv(name, value)
    assert mask(text) == text


def test_each_of_very_many_secrets_is_masked():
    program = """if True:
        import os
        from evalgate.schema.secrets import mask
        for number in range(500):
            os.environ["CASE_TOKEN"] = f"token-{number}-of-a-case"
        print({mask(f"a token-{number}-of-a-case b") for number in range(500)})
    """
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "{'a [masked:CASE_TOKEN] b'}\n"


LEAVES_A_CHILD = """
    import subprocess

    # Started outside a case, as a server for the tests would be.
    subprocess.run("seq 300000; printf 'no line end \\\\377'", shell=True)
    wait = "until [ -e go ]; do sleep 0.1; done"
    subprocess.Popen(f"{wait}; echo late $CHILD_KEY; touch survived", shell=True)

    suite = define_eval(name="child", target=lambda: "ok",
                        cases=[Case("one", expect=[contains("ok")])])
"""


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["file", "pipe"])
def test_a_child_that_outlives_the_gate_is_neither_awaited_nor_killed(project, destination):
    project.suite(LEAVES_A_CHILD)
    log = project.root / "log"
    try:
        with log.open("wb") as file:
            done = subprocess.run(
                [SCRIPTS / "evalgate", "run", "--virtual"],
                cwd=project.root,
                env=project.env | ENVIRONMENT,
                stdout=file if destination == "file" else subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=60,
            )
        printed = done.stdout or log.read_bytes()
        assert done.returncode == 0
        assert "".join(f"{n}\n" for n in range(1, 300_001)).encode() in printed
        assert b"no line end \xff" in printed
    finally:
        project.write("go", "")
    wait_until((project.root / "survived").exists, 20)
    if destination == "file":
        wait_until(lambda: b"late [masked:CHILD_KEY]\n" in log.read_bytes(), 20)
