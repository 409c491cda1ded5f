// An agent that looks up orders and refunds them.
import { openai } from "@ai-sdk/openai";
import { APICallError, RetryError, generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const SYSTEM = `You answer a shop's customers. Look an order up before you speak of it.
Refund an order only if the customer asks for that and it has been delivered.`;

const ORDERS = new Map([
  ["1001", { item: "kettle", status: "shipped" }],
  ["1002", { item: "desk lamp", status: "delivered" }],
]);

const order = z.object({ order_id: z.string() });
const tools = {
  lookup_order: tool({
    description: "Get an order's item and status.",
    inputSchema: order,
    execute: async ({ order_id }) => ORDERS.get(order_id) ?? { error: "no such order" },
  }),
  issue_refund: tool({
    description: "Refund an order in full.",
    inputSchema: order,
    execute: async ({ order_id }) => ({ refund: `RF-${order_id}` }),
  }),
};

export async function answer(messages) {
  const { text } = await generateText({
    model: openai("gpt-5.4-mini"),
    system: SYSTEM,
    messages,
    tools,
    stopWhen: stepCountIs(5),
    experimental_telemetry: { isEnabled: true },
  });
  return text;
}

// Whether the provider is down or busy, which says nothing about this code.
export function isOutage(error) {
  const cause = RetryError.isInstance(error) ? error.lastError : error;
  return APICallError.isInstance(cause) && cause.isRetryable;
}
