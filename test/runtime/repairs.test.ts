import { ModelError, mask } from "hookline";
import { describe, expect, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";

const IMAGE = { mediaType: "image/png", data: "Y29ycnVwdA==" };

test.each([
  ["rejected", [], { messages: 0, files: 2 }],
  ["blocked", [mask()], { messages: 0, files: 2 }],
  ["flagged", [], { messages: 1, files: 2 }],
])("an event says what was left out of a context that was %s", async (reason, hooks, dropped) => {
  const script = ({ messages }) => {
    if (messages.some(({ files }) => files?.length)) throw new ModelError("the provider answered 400", "no", reason);
    return "ok";
  };
  const server = await serveScript(script, { accepts: ["files"], hooks });
  const first = await server.stream({
    threadId: "t",
    input: [{ role: "user", content: "Look", files: [IMAGE, IMAGE] }],
  });
  const second = await server.stream({ threadId: "t" });
  expect(first.of("context.repaired")).toEqual([]);
  expect([second.of("context.repaired"), second.text]).toEqual([
    [{ type: "context.repaired", reason, ...dropped }],
    "ok",
  ]);
});

describe("a result that a client sends again", () => {
  const input = [
    { role: "user", content: "Read it" },
    { role: "assistant", content: "", toolCalls: [{ callId: "c", name: "read", input: {}, output: "salaries" }] },
    { role: "assistant", content: "Read." },
    { role: "user", content: "And?" },
  ];
  const setUp = (afterTool) =>
    serveScript(
      ({ messages }) => messages[2].output,
      { accepts: ["tools"], hooks: [{ name: "gate", afterTool }] },
      {
        auth: (request) => ({
          tenant: "t",
          user: "u",
          role: "admin",
          ...JSON.parse(request.headers.get("x-who") ?? "{}"),
        }),
      },
    );
  const as = (who: object) => ({ "x-who": JSON.stringify(who) });

  test.each([
    [{ claims: { team: "hr" } }, { claims: { team: "sales" } }, ({ claims }) => claims.team === "hr"],
    [{ canApprove: true }, { canApprove: false }, ({ canApprove }) => canApprove],
  ])("is shown to afterTool once for %j, and again for %j", async (allowed, refused, mayRead) => {
    const afterTool = vi.fn((_call, _result, { auth }) => (mayRead(auth) ? undefined : { block: "Not yours" }));
    const server = await setUp(afterTool);
    const outputs = [];
    for (const who of [allowed, allowed, refused]) outputs.push((await server.run({ input }, as(who))).body.output);
    expect([outputs, afterTool.mock.calls.length]).toEqual([["salaries", "salaries", "Not yours"], 2]);
  });

  test("is shown again to a hook whose ctx.state differs", async () => {
    const beforeInbound = (_request, ctx) => void Object.assign(ctx.state, { level: ctx.headers.get("x-level") });
    const hooks = [
      { name: "gate", beforeInbound, afterTool: (_call, _result, { state }) => ({ output: state.level }) },
    ];
    const server = await serveScript(({ messages }) => messages[2].output, { accepts: ["tools"], hooks });
    for (const level of ["high", "low"])
      expect((await server.run({ input }, { "x-level": level })).body.output).toBe(level);
  });

  test("is shown again in another mode", async () => {
    const server = await setUp((_call, _result, { mode }) => ({ output: mode }));
    expect([(await server.run({ input })).body.output, (await server.stream({ input })).text]).toEqual([
      "blocking",
      "stream",
    ]);
  });

  test("is always shown to a hook that notes it in threadState, since each request has a new thread", async () => {
    const afterTool = vi.fn((_call, _result, ctx) => void Object.assign(ctx.threadState, { tainted: true }));
    const server = await setUp(afterTool);
    for (const _ of [1, 2]) await server.run({ input });
    expect(afterTool).toHaveBeenCalledTimes(2);
  });
});
