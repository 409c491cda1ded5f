def unquote(prompt, options, context):
    return {"output": context["vars"]["out"][1:]}


def call_api(prompt, options, context):
    if prompt == "broken":
        return {"error": "out of order"}
    if prompt == "object":
        return {"output": {"a": 1.0, "b": ["é"]}}
    return {"output": options["config"]["greeting"] + prompt, "cost": 0.5}
