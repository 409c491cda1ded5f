def get_assert(output, context):
    return context["vars"]["word"] in output


def share(output, context):
    return {"pass_": True, "score": len(output) / context["config"]["of"], "reason": "Counted."}


async def asked(output, context):
    return context["prompt"] == "cat"
