import type { Context } from "hono";
import { notAccepted } from "../../../runtime/run/plan.ts";
import type { Runtime } from "../../../runtime/runtime.ts";
import { Refusal } from "../../../schema/errors.ts";
import type { RunSummary } from "../../../schema/runs.ts";
import { hasEnded } from "../../../schema/terms.ts";
import { sleep } from "../../../util/async.ts";
import type { Env } from "../../env.ts";
import { allowSilence } from "../../respond.ts";
import { requireAgent, threadOf } from "../conversation.ts";
import { narrateRun } from "../stream.ts";
import { fileUrl } from "./ai-sdk-files.ts";
import { messagesOf } from "./ai-sdk-messages.ts";
import { partVoice, UI_HEADERS } from "./ai-sdk-voice.ts";
import { currentRuns } from "./edits.ts";

// What a page asks of a chat that the server keeps.

/** How long a history may be worked on before other requests get a turn. */
const TURN_MS = 10;

/** The chat's history, as `UIMessage[]`. */
export async function readMessages(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const { auth } = c.var;
  const thread = await runtime.thread(auth, threadIdOf(c, runtime));
  allowSilence(c);
  const newestFirst: string[] = [];
  const ids = new Set<string>();
  let turnBegan = Date.now();
  for await (const { id } of currentRuns(runtime, auth, thread.id)) {
    const messages = await messagesOf(runtime, auth, await runtime.run(auth, id), (file) => fileUrl(c, file));
    for (const message of messages.reverse()) {
      // A page can send two messages with one id, but cannot hold them.
      if (ids.has(message.id)) message.id = `${id.replace("run_", "item_")}_in`;
      ids.add(message.id);
      newestFirst.push(JSON.stringify(message));
    }
    if (Date.now() - turnBegan < TURN_MS) continue;
    await sleep(0, c.req.raw.signal).catch(() => Promise.reject(new Refusal("invalid_request", "the client left")));
    turnBegan = Date.now();
  }
  const headers = { "content-type": "application/json", "cache-control": "no-store", "x-thread-id": thread.id };
  return new Response(`[${newestFirst.reverse().join(",")}]`, { headers });
}

/** Replays the chat's run from its start, if that is running or waits for the page to run a call. */
export async function resumeStream(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const latest = await unfinishedRun(c, runtime);
  const isGoingOn = latest?.mode === "stream" && (latest.status === "running" || latest.toolRequests.length > 0);
  const followed = isGoingOn && (await runtime.follow(c.var.auth, latest.id, 0));
  if (!followed) return c.body(null, 204, { "cache-control": "no-store" });
  allowSilence(c);
  const { run, feed } = followed;
  const voice = partVoice({ run, agent: runtime.agents.find(({ name }) => name === run.agent) });
  return narrateRun(c, runtime, { run, feed: () => feed }, { voice, headers: UI_HEADERS });
}

/** `stop()` only leaves, as a reload does. This cancels. */
export async function stopStream(c: Context<Env>, runtime: Runtime): Promise<Response> {
  const latest = await unfinishedRun(c, runtime);
  allowSilence(c);
  if (latest) await runtime.cancel(c.var.auth, latest.id);
  return c.body(null, 204);
}

function threadIdOf(c: Context<Env>, runtime: Runtime): string {
  const agent = requireAgent(runtime, c.req.param("agent") ?? "");
  if (!agent.accepts?.includes("thread")) throw notAccepted(agent.name, "chatId", "thread");
  return threadOf(c) ?? c.req.param("chatId") ?? "";
}

/** A page asks before its first message too, so a chat that does not exist yet is only idle. Another user's is 404. */
async function unfinishedRun(c: Context<Env>, runtime: Runtime): Promise<RunSummary | undefined> {
  const { auth } = c.var;
  const threadId = threadIdOf(c, runtime);
  const [latest] = (await runtime.runs({ tenant: auth.tenant }, { threadId, limit: 1 })).data;
  if (!latest) return undefined;
  await runtime.thread(auth, threadId);
  return hasEnded(latest.status) ? undefined : latest;
}
