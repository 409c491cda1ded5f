"""A run's input goes through the store as it was given, whatever JSON it is."""

from evalgate import flow


@flow("echo")
async def echo(ctx):
    return [ctx.event.data]


def test_an_empty_or_null_input_reaches_the_flow_and_the_reply(host):
    here, inputs = host(echo), [None, False, 0, "", [], {}]
    here.call("create_dataset", name="empty")
    here.call("add_dataset_items", id="empty", items=[{"input": given} for given in inputs])
    ids = here.call("run_dataset_eval", id="empty", workflow="echo")["runIds"]
    runs = [here.call("get_flow_run", id=run_id) for run_id in ids]
    assert repr([run["input"] for run in runs]) == repr(inputs)
    assert repr([run["result"] for run in runs]) == repr([[given] for given in inputs])
