// A Vercel AI SDK agent with the SDK's mock model. It does not use otel-agent-diff. Usage: node agent.js TOTAL
import { randomUUID } from "node:crypto";
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { ToolLoopAgent, registerTelemetry, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";

const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
provider.register();
registerTelemetry(new OpenTelemetry());

const usage = { inputTokens: { total: 100 }, outputTokens: { total: 10 } };
const buildResponse = (part, unified) => ({ content: [part], finishReason: { unified }, usage, warnings: [] });
const buildToolCall = (toolName, input) =>
  buildResponse({ type: "tool-call", toolCallId: randomUUID(), toolName, input: JSON.stringify(input) }, "tool-calls");

const model = new MockLanguageModelV4({
  async doGenerate({ prompt }) {
    const [order, refund] = prompt.filter(({ role }) => role === "tool").map(({ content }) => content[0].output.value);
    if (!order) return buildToolCall("get_order", { order_id: "ord-1" });
    if (!refund) return buildToolCall("issue_refund", { order_id: "ord-1", amount: order.total });
    return buildResponse({ type: "text", text: "Your refund is on its way." }, "stop");
  },
});

const tools = {
  get_order: tool({
    inputSchema: z.object({ order_id: z.string() }),
    execute: async () => ({ total: Number(process.argv[2]) }),
  }),
  issue_refund: tool({
    inputSchema: z.object({ order_id: z.string(), amount: z.number() }),
    execute: async () => ({ refund_id: randomUUID() }),
  }),
};

console.log((await new ToolLoopAgent({ model, tools }).generate({ prompt: "Please refund ord-1." })).text);
await provider.shutdown();
