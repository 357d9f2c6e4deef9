// The check with real coding agents is too heavy for CI. Its comparison is not, and must miss no difference.

import { expect, test } from "vitest";
import { brokenPrefixes, compareRequests, type Traffic } from "../../scripts/agents/compare.ts";
import { type Json, message, thinking } from "../support/provider.ts";

/** Two requests of a client that was shown `owner`. `change` alters the second. */
function traffic(owner: string, change: (request: Json) => unknown = () => {}): Traffic {
  const reply = message([thinking(`It is ${owner}'s.`)]);
  const ask = { role: "user", content: `owner = ${owner}\nretries = 3` };
  const fields = { tools: [{ name: "cat" }], metadata: { user_id: crypto.randomUUID() } };
  const requests = [[ask], [ask, { role: "assistant", content: reply.content }]].map((messages) =>
    structuredClone({ headers: { "anthropic-beta": "a,b" }, body: { ...fields, messages } }),
  );
  change(requests[1]);
  return { requests, replies: [reply] };
}

const direct = traffic("ada@example.com");
const masked = (change?: (request: Json) => unknown) => traffic("<EMAIL_3f9a1c>", change);

test("placeholders, signatures and drawn ids are no difference", () => {
  expect(compareRequests(direct, masked())).toEqual({ differences: [], masked: ["ada@example.com"] });
  expect(brokenPrefixes(direct, masked())).toEqual([]);
});

test.each<[string, (request: Json) => unknown]>([
  ["headers.anthropic-beta", ({ headers }) => delete headers["anthropic-beta"]],
  ["body.tools[0].strict", ({ body }) => (body.tools[0].strict = false)],
  ["body.metadata.user_id", ({ body }) => (body.metadata.user_id = crypto.randomUUID())],
  ["body.messages[0].content", ({ body }) => (body.messages[0].content = "owner = <EMAIL_3f9a1c>.\nretries = 3")],
  ["body.messages[1].content[0].signature", ({ body }) => (body.messages[1].content[0].signature += "x")],
])("a change to %s is found", (path, change) => {
  const { differences } = compareRequests(direct, masked(change));
  expect(differences.map((difference) => difference.split("\n")[0])).toEqual([`requests[1].${path}`]);
});

test("history whose keys change their order is equal, but no longer begins as it did", () => {
  const reordered = masked(({ body }) => (body.messages[0] = { content: body.messages[0].content, role: "user" }));
  expect(compareRequests(direct, reordered).differences).toEqual([]);
  expect(brokenPrefixes(direct, reordered)).toEqual([expect.stringContaining("requests[1].body.messages[0]")]);
});
