"""The `promptfoo` target of a YAML suite: prompts and providers that behave as in promptfoo."""
