// The agent as a service: POST {"messages": [...]}, and get {"answer": "..."}.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

import { inTrace, sdk } from "./tracing.js";
import { answer, isOutage } from "./agent.js";

const server = createServer(async (request, response) => {
  const send = (status, body) =>
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  try {
    const { messages } = await json(request);
    send(200, { answer: await inTrace(request.headers.traceparent, () => answer(messages)) });
  } catch (error) {
    send(isOutage(error) ? 503 : 500, { error: error.message });
  }
});

server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(`Listening on http://127.0.0.1:${server.address().port}`);
});

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => sdk.shutdown().finally(() => process.exit()));
}
