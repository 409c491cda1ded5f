"""`client.workflows` and `client.events`: the two ways to start a live run."""

from collections.abc import Mapping

from evalgate.schema.jsonvalue import Json
from evalgate.schema.secrets import mask_json
from evalgate.sdk.connection import Connection, given
from evalgate.sdk.reply import Reply


class Workflows:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def trigger(
        self,
        app: str,
        name: str,
        input: Json = None,
        *,
        event_name: str | None = None,
        dedupe_id: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> Reply:
        """Starts a flow, and gives the `run_id`. A flow that names no app is in "default"."""
        request = given(
            app=app, name=name, input=input, event_name=event_name, dedupe_id=dedupe_id, tags=tags
        )
        return self._connection.call("trigger_workflow", mask_json(request))


class Events:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(
        self,
        name: str,
        data: Json = None,
        *,
        app: str | None = None,
        target_app: str | None = None,
        session: str | None = None,
        dedupe_id: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> Reply:
        """Starts each flow whose trigger matches. They are under `triggered`."""
        request = given(
            name=name,
            data=data,
            app=app,
            target_app=target_app,
            session=session,
            dedupe_id=dedupe_id,
            tags=tags,
        )
        return self._connection.call("send_event", mask_json(request))
