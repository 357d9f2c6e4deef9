import { type AgentConfig, demoModel, type Hook, type Model, mask, openaiCompatible, redact, tool } from "hookline";
import * as z from "zod";

const ORDERS = [
  { order: "A-1001", user: "customer-1", item: "Desk lamp", total: 49 },
  { order: "B-2002", user: "customer-2", item: "Kettle", total: 35 },
];

/** Who is asking comes from the token, so no prompt can reach another customer's order. */
function findOrder(order: string, user: string | undefined) {
  const found = ORDERS.find((one) => one.order === order && one.user === user);
  if (!found) throw new Error(`You have no order ${order}.`);
  return found;
}

const receipt = tool({
  description: "Email the receipt for an order",
  input: z.object({ order: z.string(), email: z.email() }),
  run({ order, email }, { auth }) {
    const { item } = findOrder(order, auth.user);
    console.log(`The receipt tool got: ${email}`);
    return `Sent the receipt for ${order} (${item}) to ${email}`;
  },
});

const refund = tool({
  description: "Refund an order",
  input: z.object({ order: z.string(), reason: z.string() }),
  run: ({ order }, { auth }) => `Refunded $${findOrder(order, auth.user).total} for ${order}`,
});

const discount = tool({
  description: "Take a percentage off an order",
  input: z.object({ order: z.string(), percent: z.number().min(1).max(50) }),
  run: ({ order, percent }, { auth }) => `Took ${percent}% off ${findOrder(order, auth.user).order}`,
});

const { HOOKLINE_MODEL: name, OPENAI_BASE_URL: baseUrl, OPENAI_API_KEY: apiKey } = process.env;
const provider = name ? openaiCompatible({ model: name, baseUrl, apiKey }) : demoModel();

/** Prints what leaves for the provider, so that you can see the mask at work. */
const model: Model = {
  ...provider,
  stream(request, ...rest) {
    const last = request.messages.at(-1);
    console.log(`The model got: ${JSON.stringify(last?.role === "tool" ? last.output : last?.content)}`);
    return provider.stream(request, ...rest);
  },
};

export const support: AgentConfig = {
  model,
  instructions:
    "You answer a shop's customers, briefly. Text such as <EMAIL_3f9a1c> stands for a real value. Use it as it is written.",
  tools: { receipt, refund, discount },
  accepts: ["thread", "files"],
  resume: true,
};

export const hooks: Hook[] = [
  // Only `receipt` gets a real address back. A photo cannot be masked, and is sent as it is.
  mask({ restoreFor: "receipt", files: "pass" }),
  redact(),
  // The chat goes on while a refund awaits approval. It waits for a discount, so the next message withdraws that.
  { name: "refunds", match: "refund", beforeTool: () => ({ ask: "Refunds need a supervisor.", wait: false }) },
  { name: "discounts", match: "discount", beforeTool: () => ({ ask: "Discounts need a supervisor." }) },
];
