"""Keeps the process's one DBOS instance for the queue."""

import os

from dbos import DBOS, DBOSConfig

from evalgate.schema.errors import ConfigError

_CONFLICT = (
    "the app makes or destroys a DBOS instance of its own, but a process can have only one, and "
    "evalgate's queue needs it. Move DBOS(...), DBOS.launch() and DBOS.destroy() to the app's own "
    "entry point, out of what --app imports and its flows call. A flow can reach the app's "
    "workflows with DBOSClient."
)


class Instance(DBOS):
    """Refuses a second `DBOS(...)`, which would get this one whatever database it asks for."""

    _ours: DBOSConfig | None = None

    def __init__(self, *, config: DBOSConfig, **options: str | None) -> None:
        # Python calls this again for each later `DBOS(...)`.
        if config is not Instance._ours:
            raise ConfigError(_CONFLICT)
        super().__init__(config=config, **options)

    @classmethod
    def create(cls, config: DBOSConfig) -> None:
        if os.environ.get("DBOS__CLOUD") == "true":
            raise ConfigError(
                "DBOS__CLOUD is set, which would send evalgate's jobs to the database of the "
                "DBOS app. Unset it for this command."
            )
        Instance._ours = config
        if not isinstance(cls(config=config), cls):
            raise ConfigError(_CONFLICT)

    @classmethod
    def close(cls) -> None:
        Instance._ours = None
        cls.destroy()

    def _destroy(self, *, workflow_completion_timeout_sec: int) -> None:
        if Instance._ours is not None:
            raise ConfigError(_CONFLICT)
        super()._destroy(workflow_completion_timeout_sec=workflow_completion_timeout_sec)
