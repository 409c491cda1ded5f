// The agent as a program: {"messages": [...]} on its input, and the answer on its output.
import { json } from "node:stream/consumers";

import { inTrace, sdk } from "./tracing.js";
import { answer, isOutage } from "./agent.js";

try {
  const { messages } = await json(process.stdin);
  console.log(await inTrace(process.env.TRACEPARENT, () => answer(messages)));
} catch (error) {
  console.error(error.message);
  process.exitCode = isOutage(error) ? 75 : 1;
}
// Sends the spans that are still waiting for their batch.
await sdk.shutdown().catch((error) => console.error(`No spans were exported: ${error}`));
