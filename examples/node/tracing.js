// Exports spans by OTLP, to wherever the standard OTEL_* variables say: localhost:4318 by default.
import { context, propagation } from "@opentelemetry/api";
import { NodeSDK } from "@opentelemetry/sdk-node";

export const sdk = new NodeSDK({
  serviceName: "orders",
  metricReaders: [],
  logRecordProcessors: [],
});
sdk.start();

// Runs `work` inside the caller's trace, which is how the gate finds a case's spans.
export function inTrace(traceparent, work) {
  return context.with(propagation.extract(context.active(), { traceparent }), work);
}
