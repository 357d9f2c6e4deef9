import { setTimeout as sleep } from "node:timers/promises";
import { HookError, moderate, redact } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import { describe, expect, test, vi } from "vitest";
import { bytesIn, scratch, serve, serveScript } from "../support/app.ts";
import { calling, callThenAnswer, spyTool, stallingModel } from "../support/tools.ts";

const mapping = (name: string, map) => ({
  name,
  onText: (ctx) => ({ push: (text) => map(text, ctx), flush: () => "" }),
});

/** Holds each block back until it ends. */
const holding = (name: string, wrap = (text: string) => text) => ({
  name,
  async onText() {
    let held = "";
    return {
      async push(text) {
        held += text;
        return "";
      },
      flush: async () => wrap(held),
    };
  },
});

describe("onText", () => {
  test.each(["stream", "run"])(
    "filters every channel once, in a %s, and leaves the model and the tool their raw text",
    async (how) => {
      const act = spyTool(async (_, ctx) => {
        await ctx.emit("note", ["emitted"]);
        return { out: [1, true, null] };
      });
      const events = [];
      const hooks = [
        { name: "see", eventModes: ["stream", "blocking"], onEvent: (event) => void events.push(event) },
        mapping("tag", (text, { channel }) => `${channel}<${text}>`),
        { name: "no", afterAnswer: ({ attempt }) => (attempt === 1 ? { retry: "again" } : { block: "why" }) },
      ];
      const server = await serveScript([{ reasoning: "r", text: "t", ...calling("act", { k: "v" }) }, "a", "b"], {
        tools: { act },
        hooks,
      });
      await server[how]();
      const of = (type: string) => events.find((event) => event.type === type);
      expect([of("reasoning.delta").text, of("text.delta").text, of("run.complete").reason]).toEqual([
        "reasoning<r>",
        "text<t>",
        "notice<why>",
      ]);
      expect(of("tool.call").input).toEqual({ "toolInput<k>": "toolInput<v>" });
      expect(of("tool.result").output).toEqual({ "toolOutput<out>": ["toolOutput<1>", true, null] });
      expect(of("custom")).toMatchObject({ name: "custom<note>", data: ["custom<emitted>"] });
      const [{ id }] = (await server.get("/v1/runs")).data;
      expect((await server.get(`/v1/runs/${id}`)).items[0].text).toBe("input<hi>");
      expect(act.run.mock.calls[0][0]).toEqual({ k: "v" });
      expect(JSON.stringify(server.model.requests[1].messages)).not.toContain("<");
    },
  );

  test("gives one push and at most one event for each delta, and does not filter the output again", async () => {
    const server = await serveScript([["a", "skip", "b"]], {
      hooks: [mapping("wrap", (text) => (text === "skip" ? "" : `(${text})`))],
    });
    const { of } = await server.stream();
    expect(of("text.delta").map(({ text }) => text)).toEqual(["(a)", "(b)"]);
    expect(of("output.ready")[0].output).toBe("(a)(b)");
  });

  test("flushes each filter through the later ones when its block ends", async () => {
    const hooks = [holding("one", (text) => `1[${text}]`), holding("two", (text) => `2[${text}]`)];
    const script = [{ reasoning: ["r", "r"], text: ["t", "t"], ...calling("act") }, "end"];
    const { frames } = await (await serveScript(script, { tools: { act: spyTool() }, hooks })).stream();
    expect(frames.slice(3, 6)).toMatchObject([{ text: "2[1[rr]]" }, { text: "2[1[tt]]" }, { type: "tool.start" }]);
  });

  test("keeps both values when two keys are filtered alike, and a key named __proto__", async () => {
    const act = spyTool(() => JSON.parse('{"a1":"x","a2":"y","__proto__":"z"}'));
    const server = await serveScript([calling("act"), "ok"], {
      tools: { act },
      hooks: [mapping("m", (text) => text.replace(/\d/, "#"))],
    });
    expect((await server.stream()).raw).toContain('{"a#":"x","a# (2)":"y","__proto__":"z"}');
  });

  test("that fails on a message for the log fails the run, once, even as it pauses", async () => {
    const afterRun = vi.fn();
    const slowly = (text, { channel }) =>
      channel === "notice" && text === "broke" ? sleep(100).then(() => null) : text;
    const tools = { broken: spyTool(() => Promise.reject(new Error("broke"))), risky: spyTool() };
    const hooks = [
      mapping("slow", slowly),
      { name: "ask", match: "risky", beforeTool: () => ({ ask: "?" }), afterRun },
    ];
    const server = await serveScript([calling(["broken", "risky"])], { tools, hooks }, { log: { messages: true } });
    const { of, terminal, runId } = await server.stream();
    expect([of("done"), terminal.hook]).toEqual([[], "slow"]);
    expect(await server.get(`/v1/runs/${runId}`)).toMatchObject({ status: "failed", approvals: [] });
    expect(afterRun).toHaveBeenCalledOnce();
  });

  test("still checks the notice of a failure, though the run has stopped", async () => {
    const hooks = [moderate({ channels: ["notice"], check: () => "checked" })];
    expect((await (await serveScript([{ error: "down" }], { hooks })).stream()).of("run.error")[0].message).toBe(
      "checked",
    );
  });

  test("has what it holds thrown away on a cancel", async () => {
    const { model, stalled } = stallingModel(["held back"]);
    const server = await serve({ agents: { main: { model, hooks: [holding("hold")] } } });
    const stream = await server.open();
    await stalled;
    const { body } = await server.post(`/v1/runs/${stream.runId}/cancel`);
    expect(body.status).toBe("cancelled");
    expect((await stream.rest()).raw + JSON.stringify(body)).not.toContain("held back");
  });

  test.each([
    ["gives no filter", () => ({ push: (text) => text })],
    ["gives no string", () => ({ push: () => {}, flush: () => "" })],
    ["fails to flush", () => ({ push: () => "", flush: () => Promise.reject(new Error()) })],
    ["hangs", () => ({ push: () => new Promise(() => {}), flush: () => "" })],
  ])("that %s fails the run in both modes", async (_, make) => {
    const hook = { name: "bad", timeoutMs: 30, onText: ({ channel }) => (channel === "text" ? make() : undefined) };
    const server = await serveScript(() => "raw text", { hooks: [hook] });
    const [{ types, terminal }, { status, body }] = [await server.stream(), await server.run()];
    expect(types).toEqual(["run.start", "step.start", "context.info", "error"]);
    for (const error of [terminal, body.error])
      expect(error).toMatchObject({ code: "run_event_hook_error", hook: "bad" });
    expect(status).toBe(500);
    expect(JSON.stringify(body)).not.toContain("raw text");
  });
});

describe("under redact(), a key", () => {
  const BODY = Array.from({ length: 32 }, (_, i) => "aZ3kQ9mX7bT2vN5cR8wL4pD6yH1sF0gJ"[(i * 7) % 32]).join("");
  const KEY = `sk-live-${BODY}`;
  const JWT = `eyJ${BODY}.eyJ${BODY.repeat(7)}.${BODY}`;
  const said = (secret = KEY) => `Your key is ${secret} so keep it safe.`;
  const chop = (text: string, n: number) => text.match(new RegExp(`.{1,${n}}`, "g"));
  const pieces = Array.from({ length: BODY.length - 7 }, (_, i) => BODY.slice(i, i + 8));
  const throwKey = () => Promise.reject(new Error(said()));

  /** Runs in both modes, and gives all that came out anywhere. It asserts that no 8 characters of the key did. */
  async function probe(
    script,
    { run = () => "fine", hooks = [], first = [], input = "hi", limits = {}, times = 1 } = {},
  ) {
    const folder = scratch();
    const guard = redact({ patterns: [/sk-live-[A-Za-z0-9]{32}/g, /eyJ[\w-]+\.[\w-]+\.[\w-]+/g] });
    const ends = [];
    const server = await serveScript(
      script,
      {
        tools: { act: spyTool(run) },
        toolDeltas: true,
        hooks: [...first, guard, ...hooks, { name: "end", afterRun: (end) => ends.push(end) }],
      },
      { store: sqliteStore(`${folder}/db`), log: { messages: true }, limits },
    );
    const out = [];
    for (let i = 0; i < times; i++) {
      const { raw, text, runId, of } = await server.stream({ input });
      const reasoning = of("reasoning.delta").map(({ text }) => text);
      const reads = [`/v1/runs/${runId}`, `/v1/runs/${runId}/trace`].map(server.get);
      out.push(raw, text, reasoning.join(""), await Promise.all(reads), (await server.run({ input })).body);
    }
    const all = JSON.stringify([out, ends, server.logs]) + bytesIn(folder);
    expect(pieces.filter((piece) => all.includes(piece))).toEqual([]);
    return { all, logs: JSON.stringify(server.logs), model: server.model };
  }

  test("cut in two is caught at every cut", async () => {
    const at = said().indexOf(KEY);
    const cut = (_, call: number) => [said().slice(0, at + 1 + (call >> 1)), said().slice(at + 1 + (call >> 1))];
    const { all, model } = await probe(cut, { times: KEY.length - 1 });
    expect(model.requests).toHaveLength(2 * 39);
    expect(all).toContain(said("[REDACTED]"));
  });

  test.each([
    ["in one delta", () => said()],
    ["a character at a time", () => chop(said(), 1)],
    ["that is a long JWT, four characters at a time", () => chop(said(JWT), 4)],
    ["in reasoning", () => ({ reasoning: chop(said(), 3), text: "ok" })],
    ["in tool arguments", callThenAnswer("act", { q: KEY })],
    ["as an object key", callThenAnswer("act", { [KEY]: 1 })],
    [
      "in arguments that are not JSON",
      (request) =>
        request.messages.length > 1 ? "ok" : { calls: [{ name: "act", arguments: chop(`{"q": ${KEY}`, 5) }] },
    ],
    ["in a tool's result", callThenAnswer("act"), { run: () => ({ deep: [said()] }) }],
    [
      "at the place where a long result is cut",
      callThenAnswer("act"),
      { run: () => `${"x ".repeat(75)}${KEY} ${"x".repeat(99)}`, limits: { toolResultBytes: 211 } },
    ],
    ["in a tool's thrown error", callThenAnswer("act"), { run: throwKey }],
    ["in what a tool emits", callThenAnswer("act"), { run: (_, ctx) => ctx.emit(KEY, { said: said() }) }],
    [
      "in a tool's result, then a provider error that quotes it",
      (request) => (request.messages.length > 1 ? { error: said() } : calling("act")),
      { run: said },
    ],
    ["in the user's input", () => "ok", { input: said() }],
    ["in a hook's answer", () => "ok", { hooks: [{ name: "h", afterAnswer: () => ({ output: said() }) }] }],
    [
      "in a hook's reason",
      callThenAnswer("act"),
      { hooks: [{ name: "h", beforeTool: () => ({ block: said() }), afterAnswer: () => ({ block: said() }) }] },
    ],
    [
      "in an approval",
      callThenAnswer("act", { q: KEY }),
      { hooks: [{ name: "h", beforeTool: () => ({ ask: said() }) }] },
    ],
    ["in what a hook throws", () => "ok", { hooks: [{ name: "h", afterAnswer: throwKey }] }],
    [
      "in a HookError",
      () => "ok",
      { hooks: [{ name: "h", afterAnswer: () => Promise.reject(new HookError(said())) }] },
    ],
    [
      "in a HookError from an earlier filter",
      () => said(),
      { first: [mapping("h", (text) => (text === "hi" ? text : Promise.reject(new HookError(text))))] },
    ],
  ])("%s is replaced everywhere", async (_, script, options = {}) => {
    expect((await probe(script, options)).all).toContain("[REDACTED]");
  });

  test("as a tool's name is published as unknown", async () => {
    expect((await probe(callThenAnswer(KEY))).all).toContain('"name":"unknown"');
  });

  test("that the model dies halfway through is dropped", async () => {
    expect((await probe(() => ({ text: chop(`Here: ${KEY.slice(0, 30)}`, 4), error: "gone" }))).all).toContain(
      "Here: ",
    );
  });

  test("that a filter throws is in no message, not even the log's, and nothing flows after it", async () => {
    const bomb = mapping("bomb", (text) =>
      text.includes("sk-") ? Promise.reject(new Error(`private: ${text}`)) : text,
    );
    const { all, logs } = await probe(() => ["Before. ", said(), "THE END"], { first: [bomb] });
    expect(logs).toContain("bomb");
    expect(all).not.toMatch(/private|THE END/);
  });

  test("does not hold up ordinary prose", async () => {
    const deltas = chop("Thank you for waiting, I checked the order and it will go out today. ".repeat(5), 4);
    const { of } = await (await serveScript([deltas], { hooks: [redact()] })).stream();
    expect(of("text.delta")[0].text.length).toBeGreaterThan(2);
    expect(of("text.delta").length).toBeGreaterThan(deltas.length * 0.95);
  });
});
