import { type Hook, HookError } from "hookline";
import { describe, expect, test } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { calling, spyTool, stallingModel } from "../support/tools.ts";

const onDelta = (name: string, onEvent, more = {}): Hook => ({ name, events: ["text.delta"], onEvent, ...more });
const shout = onDelta("shout", (event) => ({ ...event, text: event.text.toUpperCase() }));

describe("onEvent", () => {
  test("runs in order, top-level hooks first, each seeing the last rewrite, sync or async or in place", async () => {
    const hooks = [
      onDelta("async", async (event) => ({ ...event, text: `${event.text}b` })),
      onDelta("in place", (event) => {
        event.text += "c";
      }),
    ];
    const server = await serveScript([["x", "y"]], { hooks }, { hooks: [shout] });
    const { of, runId } = await server.stream();
    expect(of("text.delta").map(({ text }) => text)).toEqual(["Xbc", "Ybc"]);
    const run = await server.get(`/v1/runs/${runId}`);
    expect([run.output, run.items[1].text, of("output.ready")[0].output]).toEqual(["XbcYbc", "XbcYbc", "XbcYbc"]);
  });

  test("a delta's frame is its JSON, whatever its text, its block and the fields that a hook adds", async () => {
    class Tagged {
      toJSON() {
        return { ...this, tag: 1 };
      }
    }
    const texts = ["plain", 'a"b', "a\\b", "a\nb", "\0", "é 語", "😀", "\ud83d", "\u2028", "tagged", "own", "}"];
    const tag = onDelta("tag", (event) => {
      if (event.text === "own") return Object.setPrototypeOf(event, Tagged.prototype);
      return event.text === "tagged" ? { ...event, tag: 1 } : event;
    });
    const server = await serveScript([{ reasoning: "why", text: texts }], { hooks: [tag] });
    const deltas = [
      { type: "reasoning.delta", id: "b1", text: "why" },
      ...texts.map((text) => ({ type: "text.delta", id: "b2", text, ...(/tagged|own/.test(text) && { tag: 1 }) })),
    ];
    const lines = (await server.stream()).raw.split("\n").filter((line) => /^data: .*?\.delta/.test(line));
    expect(lines).toEqual(deltas.map((delta) => `data: ${JSON.stringify(delta)}`));
  });

  test("null suppresses an event: later hooks, the stream and the store never have it", async () => {
    const seen: string[] = [];
    const hooks = [
      onDelta("drop", (event) => (event.text === "secret" ? null : event)),
      onDelta("later", (event) => void seen.push(event.text)),
      { name: "quiet", events: ["output.ready"], onEvent: () => null },
    ];
    const server = await serveScript([["a", "secret", "b"]], { hooks });
    const { raw, runId, types } = await server.stream();
    const run = await server.get(`/v1/runs/${runId}`);
    expect(seen).toEqual(["a", "b"]);
    expect(types).not.toContain("output.ready");
    expect(run.output).toBe("ab");
    expect(raw + JSON.stringify(run) + (await server.events(runId)).raw).not.toContain("secret");
  });

  test.each([
    ["text.delta", (event) => ({ ...event, text: "" })],
    ["output.ready", (event) => ({ ...event, output: "" })],
  ])("an empty rewrite of %s is a real rewrite", async (type, onEvent) => {
    const server = await serveScript(["original"], { hooks: [{ name: "blank", events: [type], onEvent }] });
    const { of, runId } = await server.stream();
    expect(of("run.complete")[0].output).toBe("");
    expect((await server.get(`/v1/runs/${runId}`)).output).toBe("");
  });

  test("suppressing every event leaves the terminal frame, and the tool still runs", async () => {
    const act = spyTool();
    const server = await serveScript([calling("act"), "ok"], {
      tools: { act },
      hooks: [{ name: "none", onEvent: () => null }],
    });
    expect((await server.stream()).frames).toMatchObject([{ type: "done", status: "completed" }]);
    expect(act.run).toHaveBeenCalledOnce();
  });

  test("sees blocking runs only if eventModes says so", async () => {
    const output = async (hook: Hook) => (await (await serveScript(["hey"], { hooks: [hook] })).run()).body.output;
    expect(await output(shout)).toBe("hey");
    expect(await output({ ...shout, eventModes: ["stream", "blocking"] })).toBe("HEY");
  });

  test("ctx.state is each hook's own, for one run", async () => {
    const counter = (name: string) =>
      onDelta(name, (event, { state }) => {
        state.n = (state.n ?? 0) + 1;
        return { ...event, text: event.text + state.n };
      });
    const server = await serveScript(() => ["a", "b"], { hooks: [counter("one"), counter("two")] });
    const runs = await Promise.all([server.stream(), server.stream()]);
    expect(runs.map(({ text }) => text)).toEqual(["a11b22", "a11b22"]);
  });

  test("an edit in place reaches neither the tool nor the model's own context", async () => {
    const act = spyTool(() => ({ value: "raw result" }));
    const edit = (event) => {
      if (event.type === "tool.call") event.input.q = "edited";
      if (event.type === "tool.result") event.output.value = "edited";
    };
    const server = await serveScript([calling("act", { q: "raw input" }), "ok"], {
      tools: { act },
      hooks: [{ name: "edit", onEvent: edit }],
    });
    const { raw } = await server.stream();
    expect(raw).not.toContain("raw ");
    expect(act.run.mock.calls[0][0]).toEqual({ q: "raw input" });
    expect(JSON.stringify(server.model.requests[1].messages)).toMatch(/raw input.*raw result/);
  });

  test("a hidden tool event is kept for the model's later runs, shown by no route, and cannot be unhidden", async () => {
    const events = ["tool.start", "tool.call", "tool.result"];
    const hooks = [
      { name: "hide", events, onEvent: (event) => ({ ...event, hidden: true }) },
      { name: "unhide", events, onEvent: (event) => ({ ...event, hidden: false }) },
    ];
    const server = await serveScript([calling("peek"), "one", "two"], {
      tools: { peek: spyTool(() => "private") },
      hooks,
    });
    const { raw, runId } = await server.stream({ threadId: "t" });
    const paths = [`/v1/runs/${runId}`, `/v1/runs/${runId}/trace`, "/v1/threads/t/items"];
    const shown = raw + (await server.events(runId)).raw + JSON.stringify(await Promise.all(paths.map(server.get)));
    expect(shown).not.toMatch(/private|peek/);
    await server.run({ threadId: "t" });
    expect(server.model.requests[2].messages).toContainEqual(
      expect.objectContaining({ role: "tool", output: "private" }),
    );
  });
});

describe("a failing onEvent hook", () => {
  const cyclic = { type: "text.delta", id: "b1", text: "x" };
  Object.assign(cyclic, { self: cyclic });
  const throwing = (thrown: unknown) => () => {
    throw thrown;
  };

  test.each([
    ["throws an Error", throwing(new Error("private detail"))],
    ["throws a string", throwing("private detail")],
    ["throws undefined", throwing(undefined)],
    ["throws something with no prototype", throwing(Object.create(null))],
    ["hides a line like a stack frame in its message", throwing(new Error("x\n    at private detail (a.ts:1:1)"))],
    [
      "has a cause with such a line",
      throwing(Object.assign(new Error(), { stack: "Error\nCaused by: x\n    at /private detail:1:1" })),
    ],
    ["rejects", () => Promise.reject(new Error("private detail"))],
    ["hangs", () => new Promise(() => {})],
    ["returns a string", () => "private detail"],
    ["returns false", () => false],
    ["returns an array", (event) => [event]],
    ["changes the type", (event) => ({ ...event, type: "reasoning.delta" })],
    ["changes the id in place", (event) => void Object.assign(event, { id: "b9" })],
    ["returns text that is not a string", (event) => ({ ...event, text: 7 })],
    ["hides a delta", (event) => ({ ...event, hidden: true })],
    ["returns a cycle", () => cyclic],
    ["emits", (_, ctx) => ctx.emit("x", 1)],
  ])("that %s gives what had passed, then one error frame", async (_, fail) => {
    const { model, stalled } = stallingModel(["one", "two", "three"]);
    const signals: AbortSignal[] = [];
    const watched = { ...model, stream: (request) => (signals.push(request.signal) && model.stream(request)) as never };
    const hook = onDelta("shout", (event, ctx) => (event.text === "two" ? fail(event, ctx) : event), { timeoutMs: 50 });
    const server = await serve({ agents: { main: { model: watched, hooks: [hook] } } });
    const { types, text, terminal, runId } = await server.stream();

    expect(types).toEqual(["run.start", "step.start", "context.info", "text.delta", "error"]);
    expect(text).toBe("one");
    expect(terminal).toEqual({
      type: "error",
      runId,
      code: "run_event_hook_error",
      label: "run event hook error",
      hook: "shout",
      message: expect.stringMatching(/^run event hook error: hook "shout" failed: it (threw|timed out|returned)/),
    });
    expect(signals[0].aborted).toBe(true);
    expect(await Promise.race([stalled, "not read"])).toBe("not read");
    const run = await server.get(`/v1/runs/${runId}`);
    expect(run).toMatchObject({ status: "failed", output: "one", error: { code: "run_event_hook_error" } });
    expect(server.logs).toContainEqual(expect.objectContaining({ level: "error", hook: "shout" }));
    expect(JSON.stringify([run, server.logs])).not.toContain("private detail");
  });

  test.each([
    ["tool.call", (event) => ({ ...event, callId: "other" })],
    ["tool.result", (event) => ({ ...event, status: "fine" })],
    ["step.end", (event) => ({ ...event, usage: 1n })],
    ["run.complete", () => ({ type: "done" })],
  ])("that spoils %s fails the run there", async (type, onEvent) => {
    const act = spyTool();
    const server = await serveScript([calling("act"), "ok"], {
      tools: { act },
      hooks: [{ name: "bad", events: [type], onEvent }],
    });
    const { types, terminal } = await server.stream();
    expect(types).not.toContain(type);
    expect(terminal.code).toBe("run_event_hook_error");
    expect(act.run).toHaveBeenCalledTimes(type === "tool.call" ? 0 : 1);
  });

  test("says why only with a HookError", async () => {
    const server = await serveScript(["x"], { hooks: [onDelta("policy", throwing(new HookError("not on Sundays")))] });
    expect((await server.stream()).terminal.message).toBe('run event hook error: hook "policy" failed: not on Sundays');
  });

  test("does not rename a failure that came first", async () => {
    const hooks = [{ name: "late", events: ["run.error"], onEvent: throwing(new Error()) }];
    const { types, terminal } = await (await serveScript([{ error: "down" }], { hooks })).stream();
    expect(types).not.toContain("run.error");
    expect(terminal.code).toBe("model_error");
  });

  test("has its message logged only with log.messages", async () => {
    const hooks = [onDelta("bad", throwing(new RangeError("the detail")))];
    const server = await serveScript(["x"], { hooks }, { log: { messages: true } });
    await server.stream();
    expect(server.logs[0].error).toMatchObject({ class: "RangeError", message: "the detail" });
    expect(server.logs[0].error.stack[0]).toContain("on-event.test.ts");
  });
});
