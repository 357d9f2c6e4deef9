import { type MaskOptions, mask, tool } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serveScript } from "../../support/app.ts";
import { cuts, LABELLED, placeholdersIn } from "./support.ts";

const VALUE = 'sword",fish\\';
const INPUT = `code word: ${VALUE}`;

const fields = z.object({ to: z.unknown(), body: z.unknown() }).partial();
const echo = tool({ description: "", input: fields, run: (input) => input });
const tools = { send: echo, search: echo };

/** What each call is given, with `@` for the placeholder in the model's arguments and in the result. */
async function given(
  restoreFor: MaskOptions["restoreFor"],
  name: string,
  json: string,
  cut = (text: string) => [[text]],
) {
  let placeholder = "";
  const { items } = await testRun(
    { hooks: [mask({ ...LABELLED, restoreFor })], tools },
    (request, call) => {
      placeholder = placeholdersIn(request)[0]!;
      const calls = cut(json.replaceAll("@", placeholder)).map((pieces) => ({ name, arguments: pieces }));
      return call === 0 ? { calls } : "done";
    },
    { input: INPUT },
  );
  const outputs = items.flatMap((item) => (item.type === "tool_result" ? [JSON.stringify(item.output)] : []));
  return [...new Set(outputs)].map((output) => JSON.parse(output.replaceAll(placeholder, "@")));
}

describe("restoreFor by argument", () => {
  test.each([
    ['{"to":"@","body":"@"}', { to: VALUE, body: "@" }],
    ['{ "body" : "@", "t\\u006f" : ["@", {"a,": "@"}] }', { to: [VALUE, { "a,": VALUE }], body: "@" }],
    ['{"body":{"to":"@"},"to":1}', { to: 1, body: { to: "@" } }],
    ['{"body":"\\",\\"to\\":\\"@"}', { body: '","to":"@' }],
    ['{"to":"\\\\","body":"@"}', { to: "\\", body: "@" }],
    ['{"to":{"a":["}"]},"body":["@"]}', { to: { a: ["}"] }, body: ["@"] }],
  ])("restores only the named argument of %s, at every cut", async (json, expected) => {
    expect(await given({ send: ["to"] }, "send", json, cuts)).toEqual([expected]);
  });

  test("restores nothing for a tool that it does not name", async () => {
    expect(await given({ send: ["to"] }, "search", '{"to":"@"}')).toEqual([{ to: "@" }]);
    expect(await given({}, "send", '{"to":"@"}')).toEqual([{ to: "@" }]);
  });

  test("refuses what is no list of names", () => {
    expect(() => mask({ restoreFor: { send: "to" } } as never)).toThrow(
      /restoreFor\.send: expected an array of argument/,
    );
  });
});

test("the trace counts restorations by tool, across a pause, and has no name that the model made up", async () => {
  const script = (request: unknown, step: number) => {
    const [to] = placeholdersIn(request);
    const call = (name: string) => ({ name, input: { to, body: to } });
    return [{ calls: ["send", "made_up"].map(call) }, { calls: ["send", "search"].map(call) }][step] ?? `Sent ${to}`;
  };
  let asks = 0;
  const once = { name: "once", beforeTool: () => (asks++ === 0 ? { ask: "sure?" } : undefined) };
  const server = await serveScript(script, { tools }, { hooks: [mask(LABELLED), once] });
  const { id, approvals } = (await server.run({ input: INPUT })).body;
  await server.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, { decision: "approve" });
  const { hooks } = await server.get(`/v1/runs/${id}/trace`);
  expect(hooks.find(({ name }) => name === "mask").restorations).toEqual({ send: 4, search: 2 });
});
