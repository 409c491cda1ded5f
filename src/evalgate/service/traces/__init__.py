"""Production traces: receiving their spans, and making runs of them."""

from evalgate.service.operation import WRITE, Operation

# Its request and reply over HTTP are OTLP's, in either encoding.
EXPORT = "export_traces"

OPERATIONS = {
    EXPORT: Operation("POST", "/v1/traces", "ingesting", WRITE, tag="traces", idempotent=True),
    "import_traces": Operation(
        "POST", "/v1/traces/import", "ingesting", WRITE, tag="traces", idempotent=True
    ),
}
