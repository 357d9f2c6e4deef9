import { once } from "node:events";
import { agentTool, type Config, fallback, type LogEntry, type Model, ModelError, type Store, tool } from "hookline";
import * as z from "zod";
import { countOf } from "./around-model.ts";
import { thrownBy } from "./faults.ts";
import { hooksOf } from "./hooks.ts";
import { plantingModel } from "./model.ts";
import { EMAIL, PASSWORD, PRIVATE, TOKEN } from "./planted.ts";
import type { Scene } from "./scene.ts";

/** JSON cannot hold what this makes of `limit`, and a pause must not change it. */
const Input = z.object({
  note: z.string(),
  word: z.string().optional(),
  limit: z.string().transform(() => Number.POSITIVE_INFINITY),
});

/** The startup module of a case. Each key is its user's name. */
export function configOf(scene: Scene, store: Store): Config {
  const { typed, compaction, role, log, toolResultBytes } = scene.case;
  const person = (user: string, role: string) => ({ tenant: scene.name, user, role, claims: { token: PRIVATE } });
  const tools = Object.fromEntries(["look", "pay", "wipe", "crash"].map((name) => [name, plantingTool(scene, name)]));
  return {
    agents: {
      main: {
        model: counted(scene, modelOf(scene)),
        instructions: `Write to ${EMAIL} only.`,
        settings: { stopSequences: [`Yours, ${EMAIL}`] },
        accepts: ["tools", "files", "thread"],
        tools: { ...tools, helper: agentTool({ agent: "helper", description: "Helps" }) },
        toolDeltas: true,
        resume: scene.case.resume,
        ...(typed && { output: z.strictObject({ answer: z.string().describe(`For ${EMAIL}`) }) }),
        ...(compaction && { compaction: { maxTokens: 300, keepLast: 2 } }),
      },
      helper: { model: counted(scene, plantingModel(scene, "helper")), tools, internal: true },
    },
    hooks: hooksOf(scene),
    store,
    limits: { toolResultBytes },
    auth: { apiKeys: { ann: person("ann", role), bob: person("bob", "user"), root: person("root", "admin") } },
    log: {
      messages: log === "messages",
      write: log === "rejecting" ? rejectingLog : (entry) => scene.logs.push(entry),
    },
  };
}

/** One function for every case, because standard error hears once of each that fails. */
async function rejectingLog(_: LogEntry): Promise<void> {
  throw new Error("the log is away");
}

/** With `fallback`, the first model goes down at its second call. */
function modelOf(scene: Scene): Model {
  const main = plantingModel(scene, "main");
  if (!scene.case.fallback) return main;
  let calls = 0;
  const stream: Model["stream"] = (request) => {
    if (++calls === 2) throw new ModelError("the provider answered 503", scene.text);
    return main.stream(request);
  };
  return fallback([{ ...main, stream }, plantingModel(scene, "spare")]);
}

/** Notes the counter's number for each call. A `fallback` makes one call of its tries. */
function counted(scene: Scene, model: Model): Model {
  const stream: Model["stream"] = (request) => {
    if (scene.case.counter && scene.phase !== "idle")
      scene.counts.push({ threadId: scene.threadId, count: countOf(request) });
    return model.stream(request);
  };
  return { ...model, stream };
}

function plantingTool(scene: Scene, name: string) {
  const { key, phrase, text, moments } = scene;
  return tool({
    description: name,
    input: Input,
    idempotent: scene.case.idempotent.includes(name),
    ...(moments.fault?.kind === "hang" && { timeoutMs: 50 }),
    async run(input, ctx) {
      const { runId, callId, signal } = ctx;
      const afterHalt = scene.failedRuns.has(runId) || scene.signals.get(runId)?.aborted === true;
      const number = scene.toolRuns.push({ name, runId, callId, input, afterHalt });
      ctx.attach("note", PRIVATE);
      await ctx.emit("progress", { text, [key]: 1 });
      await scene.mayJoin("tool");
      const fault = await moments.at(`tool ${name}`, runId);
      if (fault?.kind === "hang") return signal.aborted || once(signal, "abort").then(() => text);
      if (fault) throw thrownBy(fault, key, phrase);
      if (name === "crash") throw thrownBy({ kind: "odd", form: (scene.case.number + number) % 3 }, key, phrase);
      const list = `${TOKEN}/`.repeat(scene.case.toolResultBytes ? 30 : 1);
      return { dbPassword: PASSWORD, text, [key]: [phrase], list };
    },
  });
}
