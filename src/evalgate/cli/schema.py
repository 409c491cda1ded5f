"""`evalgate schema`: the JSON Schema of YAML suites."""

from evalgate.cli.output import echo


def schema() -> None:
    """Print the JSON Schema of *.eval.yaml files, for editors."""
    import json

    from evalgate.definitions.suitefiles.schema import suite_schema

    echo(json.dumps(suite_schema(), indent=2))
