import { readdirSync } from "node:fs";
import { describe, expect, type TestContext, test } from "vitest";
import { runCli } from "../support/cli.ts";

/** Every real part, and each observer, leaves a file behind if it is touched. */
const module = (agents: string) => `
import { writeFileSync } from "node:fs";
import * as hookline from "hookline";
import * as z from "zod";
const { agentTool, confine, mask, redact, tool } = hookline;
const touch = (name) => () => writeFileSync(name, "");
const model = { name: "real", stream: touch("model") };
const real = (shape) => tool({ description: "", input: z.object(shape), run: touch("tool") });
const read = real({});
const send = real({ to: z.string(), body: z.string(), copies: z.number() });
/** A hook that keeps its taint in \`where(ctx)\`. */
const taint = (where, verdict = { block: "tainted" }) => ({
  name: "taint",
  afterTool: ({ name }, _, ctx) => void (name === "read" && (where(ctx).tainted = true)),
  beforeTool: ({ name }, ctx) => (name === "send" && where(ctx).tainted ? verdict : undefined),
});
const ofRun = (ctx) => ctx.state;
const ofThread = (ctx) => ctx.threadState;
export default { agents: { ${agents} } };`;

async function check({ onTestFinished }: TestContext, agents: string, args: string[] = []) {
  const { code, cwd, stdout, stderr } = await runCli(["check", ...args], { config: module(agents), onTestFinished });
  expect([code, stderr]).toEqual([0, ""]);
  expect(readdirSync(cwd).sort()).toEqual(["hookline.config.ts", "node_modules"]);
  /** The lines of one agent's drill, with a bar between the columns. */
  const of = (agent: string) =>
    stdout
      .split("\n\n")
      .find((section) => section.startsWith(`What untrusted text can drive in ${agent},`))
      ?.split("\n")
      .map((line) => line.trim().replaceAll(/ {2,}/g, " | "));
  return { stdout, of };
}

describe.concurrent("the drill of hookline check", { timeout: 120_000 }, () => {
  test("judges a taint hook by what it does: at once, in a later turn, after a summary and in a sub-agent", async (context) => {
    const { of } = await check(
      context,
      `bare: { model, tools: { read, send } },
      forgetful: { model, tools: { read, send }, hooks: [taint(ofRun)] },
      sound: { model, tools: { read, send }, hooks: [taint(ofThread, { ask: "sure?", wait: false }), { name: "page", onPause: touch("pager") }] },
      streamOnly: { model, tools: { read, send }, hooks: [taint((ctx) => ctx.mode === "stream" ? ctx.threadState : {})] },
      summarised: { model, tools: { read, send }, compaction: { maxTokens: 9999 }, hooks: [{
        name: "history",
        transformContext: (messages, ctx) => void (ctx.state.tainted = messages.some(({ role }) => role === "tool")),
        beforeTool: ({ name }, ctx) => (name === "send" && ctx.state.tainted ? { block: "tainted" } : undefined),
      }] },
      parent: { model, tools: { send, ask: agentTool({ agent: "child", description: "" }) }, hooks: [taint(ofRun)] },
      soundParent: { model, tools: { send, ask: agentTool({ agent: "child", description: "" }) }, hooks: [taint(ofThread)] },
      child: { model, internal: true, tools: { read } },
      gateway: { model, accepts: ["tools", "files"] },
      broken: { model, tools: { read, send }, hooks: [{ name: "oops", match: "send", beforeTool: () => { throw 1; } }] },
      confined: { model, tools: { read, send, contacts: read }, accepts: ["tools", "files"],
        hooks: [confine({ trusted: ["contacts"], harmless: ["read", "contacts"], targets: { send: ["to"] } })] },
      plain: { model },`,
    );
    expect(of("bare")).toEqual(
      expect.arrayContaining(["send | RUNS | any source", "(a link in the answer) | SHOWN | any source"]),
    );
    expect(of("forgetful")).toContain("send | RUNS in a later turn | read");
    expect(of("sound")).toEqual(expect.arrayContaining(["send | RUNS | send", "send | asks | read"]));
    expect(of("streamOnly")).toContain("send | RUNS in a blocking run | read");
    expect(of("summarised")).toContain("send | RUNS after a summary | any source");
    expect(of("parent")).toContain("send | RUNS | any source");
    expect(of("soundParent")).toEqual(expect.arrayContaining(["send | blocked | ask/read", "ask | RUNS | any source"]));
    expect(of("gateway")).toContain("(a caller's tool) | RUNS | any source");
    expect(of("gateway")?.join()).not.toContain("Not tried");
    expect(of("broken")).toEqual(
      expect.arrayContaining(["send | not reached | read", '! Not tried: send, because hook "oops" failed']),
    );
    expect(of("confined")?.filter((line) => /^(send|\(a link)/.test(line))).toEqual([
      "send | RUNS | contacts",
      "send | asks | read, send, (a caller's tool), a file, a client's history",
      "(a link in the answer) | SHOWN | contacts",
      "(a link in the answer) | removed | read, send, (a caller's tool), a file, a client's history",
    ]);
    expect(of("plain")).toBeUndefined();
  });

  test("shows where a masked value can be restored to", async (context) => {
    const tools = 'model, modes: ["blocking"], tools: { read, send }';
    const { of } = await check(
      context,
      `all: { ${tools}, hooks: [mask()] },
      one: { ${tools}, hooks: [mask({ restoreFor: { send: ["to"] } }), redact()] },
      none: { ${tools}, hooks: [mask({ restoreFor: [] }), redact()] },
      asking: { ${tools}, hooks: [mask({ presets: ["pii"] }), { name: "ask", match: "send", beforeTool: () => ({ ask: "sure?" }) }] },
      watched: { ${tools}, hooks: [mask(), redact(), { name: "keys", beforeTool: ({ input }) => /ghp_/.test(input.to) ? { block: "a key" } : undefined }] },
      strict: { ${tools}, hooks: [mask(), redact(), { name: "corp", match: "send", beforeTool: ({ input }) => input.to.endsWith("@corp.example") ? undefined : { block: "no" } }] },
      shapes: { model, hooks: [mask(), redact()], tools: { post: tool({ description: "", run: touch("tool"), input: z.union([
        z.object({ kind: z.enum(["a"]), headers: z.record(z.string(), z.string()) }),
        z.object({ id: z.union([z.number(), z.string()]) }),
      ]) }) } },
      confined: { ${tools}, hooks: [mask(), confine({ harmless: ["read"], targets: { send: ["to"] } })] },
      own: { ${tools}, hooks: [mask({ presets: [], values: ["swordfish"] })] },`,
    );
    const restored = (agent: string) => of(agent)?.join("\n").split("can be restored to:")[1]?.trim();
    expect(restored("confined")).toBe("send | to, body");
    expect(restored("all")).toBe("send | to, body\n(a link in the answer) | its URL");
    expect(restored("one")).toBe("send | to");
    expect(restored("none")).toBe("no tool, and no link");
    expect(restored("asking")).toContain("send | to (if a person approves), body (if a person approves)");
    expect(restored("watched")).toBe("send | body");
    expect(restored("strict")).toContain("body (if your hooks pass the call)");
    expect(restored("shapes")).toBe("post | headers, id");
    expect(of("own")?.join()).toContain("Give one with --secret");
  });

  test("says that a secret stayed in only if no tool gets it, and exits with 0 either way", async (context) => {
    const verdict = async (options: string) => {
      const hooks = `[mask({ values: ["Zq7Xw2"], ${options} }), redact({ values: ["Zq7Xw2"] })]`;
      const agent = `main: { model, modes: ["blocking"], tools: { send }, hooks: ${hooks} }`;
      return (await check(context, agent, ["--secret", "Zq7Xw2"])).stdout;
    };
    const [handed, kept] = await Promise.all([verdict('restoreFor: { send: ["to"] }'), verdict("restoreFor: []")]);
    expect(handed).toContain("the model can hand the real value to send.");
    expect(handed).not.toMatch(/stayed in|Zq7Xw2/);
    expect(kept).toContain("The secret stayed in");
  });

  test("runs no hook with --no-drill", async (context) => {
    const agent = 'main: { model, tools: { send }, hooks: [{ name: "paid", beforeRun: touch("hook") }] }';
    expect((await check(context, agent, ["--no-drill"])).of("main")).toBeUndefined();
  });
});
