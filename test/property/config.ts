import { once } from "node:events";
import { agentTool, type Config, fallback, type LogEntry, type Model, ModelError, type Store, tool } from "hookline";
import * as z from "zod";
import { thrownBy } from "./faults.ts";
import { hooksOf } from "./hooks.ts";
import { plantingModel } from "./model.ts";
import { EMAIL, PRIVATE } from "./planted.ts";
import type { Scene } from "./scene.ts";

/** JSON cannot hold what this makes of `limit`, and a pause must not change it. */
const Input = z.object({ note: z.string(), limit: z.string().transform(() => Number.POSITIVE_INFINITY) });

/** The startup module of a case. Each key is its user's name. */
export function configOf(scene: Scene, store: Store): Config {
  const { typed, compaction, role, log } = scene.case;
  const person = (user: string, role: string) => ({ tenant: scene.name, user, role, claims: { token: PRIVATE } });
  const tools = Object.fromEntries(["look", "pay", "wipe", "crash"].map((name) => [name, plantingTool(scene, name)]));
  return {
    agents: {
      main: {
        model: modelOf(scene),
        instructions: `Write to ${EMAIL} only.`,
        accepts: ["tools", "files", "thread"],
        tools: { ...tools, helper: agentTool({ agent: "helper", description: "Helps" }) },
        toolDeltas: true,
        ...(typed && { output: z.strictObject({ answer: z.string() }) }),
        ...(compaction && { compaction: { maxTokens: 300, keepLast: 2 } }),
      },
      helper: { model: plantingModel(scene, "helper"), tools, internal: true },
    },
    hooks: hooksOf(scene),
    store,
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

function plantingTool(scene: Scene, name: string) {
  const { key, phrase, text, moments } = scene;
  return tool({
    description: name,
    input: Input,
    ...(moments.fault?.kind === "hang" && { timeoutMs: 50 }),
    async run(input, ctx) {
      const { runId, callId, signal } = ctx;
      const afterHalt = scene.failedRuns.has(runId) || scene.signals.get(runId)?.aborted === true;
      const number = scene.toolRuns.push({ name, callId, input, afterHalt });
      ctx.attach("note", PRIVATE);
      await ctx.emit("progress", { text, [key]: 1 });
      const fault = await moments.at(`tool ${name}`, runId);
      if (fault?.kind === "hang") return signal.aborted || once(signal, "abort").then(() => text);
      if (fault) throw thrownBy(fault, key, phrase);
      if (name === "crash") throw thrownBy({ kind: "odd", form: (scene.case.number + number) % 3 }, key, phrase);
      return { text, [key]: [phrase] };
    },
  });
}
