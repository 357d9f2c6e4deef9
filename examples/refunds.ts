// Customers sign in by JWT, a tool calls the shop with the customer's own token, a supervisor approves each refund,
// and each customer has a daily cap.
//
//   JWT_SECRET=… SHOP_URL=https://shop.example.com hookline serve --config examples/refunds.ts

import { defineConfig, demoModel, redact, tool } from "hookline";
import { jwtAuth } from "hookline/jwt";
import * as z from "zod";

const { JWT_SECRET: secret, SHOP_URL: shop } = process.env;

async function post(path: string, body: object, token?: unknown): Promise<unknown> {
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  const response = await fetch(`${shop}${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`The shop answered ${response.status}.`);
  return response.json();
}

const refund = tool({
  description: "Refund an order",
  input: z.object({ order: z.string() }),
  // The shop checks that the order is this customer's. The model never sees the token.
  run: ({ order }, { auth }) => post("/refunds", { order }, auth.claims?.token),
});

export default defineConfig({
  agents: { support: { model: demoModel(), tools: { refund } } },
  // With an identity provider, give its `jwksUrl` in place of `secret`.
  auth: jwtAuth({
    secret,
    issuer: "https://shop.example.com",
    audience: "support",
    requireExpiry: true,
    identity: (payload, token) => ({ role: payload.supervisor === true ? "approver" : "user", claims: { token } }),
  }),
  hooks: [
    redact(),
    {
      name: "refunds",
      match: "refund",
      beforeTool: () => ({ ask: "Refunds need a supervisor." }),
      onPause: ({ approvals }, { runId, auth }) => post("/supervisors/inbox", { runId, user: auth.user, approvals }),
    },
  ],
  limits: { tokensPerDay: { user: Number(process.env.DAILY_TOKENS ?? 100_000) } },
});
