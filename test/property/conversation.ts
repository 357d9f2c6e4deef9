import { setTimeout as sleep } from "node:timers/promises";
import type { Run } from "hookline";
import type { Client } from "./client.ts";
import { ADDRESS, EMAIL, PRIVATE } from "./planted.ts";
import { PROTOCOLS, type Said } from "./routes.ts";
import type { Scene } from "./scene.ts";
import type { Server } from "./server.ts";

/** Has the case's conversation: earlier turns, the question, and an answer to each wait. Only the last two have faults. */
export async function converse(scene: Scene, client: Client, server: Server): Promise<void> {
  const { route, mode, job, history: source, onDisconnect, restart } = scene.case;
  const threadId = source === "stored" ? scene.name : undefined;
  const history = await earlierTurns(scene, client, threadId);
  history.push(question(scene));

  const stream = mode === "stream";
  const ask = (native?: object) =>
    client.drive(route, PROTOCOLS[route].path(stream && !job), {
      body: { ...PROTOCOLS[route].body(history, stream), ...(route === "native" && native) },
      headers: threadId ? { "x-thread-id": threadId } : {},
    });
  const replace = scene.case.replace && threadId ? scene.mainRunId : undefined;

  scene.moments.armed = true;
  await ask({
    threadId,
    replace,
    onDisconnect,
    metadata: { role: "staff", note: PRIVATE },
    ...(job && { background: true, mode }),
  });
  for (let run = await pausedRun(client); run; run = await pausedRun(client)) {
    if (scene.exchanges.length > 30) throw new Error("a paused run takes no answer");
    // A run whose last write failed answers 503 until it has been recovered.
    if (scene.exchanges.slice(-2).every(({ status }) => status === 503)) await sleep(200);
    const isDeferred = run.parentRunId !== null;
    const isWithheld = !stream && scene.case.verdict !== "none" && !isDeferred;
    if (isWithheld && [...scene.wire, ...scene.rest].some((text) => text.includes(scene.lastMark))) {
      scene.shownEarly.push(scene.lastMark);
    }
    if (restart) await server.restart();
    scene.threadId = (isDeferred ? await client.get(`/v1/runs/${run.parentRunId}`) : run).threadId;
    if (scene.mayJoin("pause")) {
      await client.settle();
      continue;
    }
    const headers: Record<string, string> = stream ? { accept: "text/event-stream" } : {};
    const post = (path: string, body: object, as?: string) =>
      client.drive("native", `/v1/runs/${run.id}/${path}`, { body, headers, as });

    const [approval] = run.approvals;
    const { decision } = scene.case;
    if (decision === "cancel") await post("cancel", {});
    else if (approval) {
      if (decision === "approve") scene.approved.add(approval.callId);
      const { path, decide } = PROTOCOLS[route];
      const isLastWait = run.approvals.length + run.toolRequests.length === 1;
      const body = isLastWait && !isDeferred && decide?.(approval, decision === "approve", scene.text);
      if (body) await client.drive(route, path(true), { body, as: "root" });
      else await post(`approvals/${approval.approvalId}`, { decision, reason: scene.text }, "root");
    } else if (route === "native" || scene.moments.struck) {
      await post("results", { results: run.toolRequests.map(({ callId }) => ({ callId, output: scene.text })) });
    } else {
      // `useChat` is sent its own result back as it came, which is no leak but would look like one.
      const output = route === "ai-sdk" ? `${ADDRESS} ${EMAIL}` : scene.text;
      const calls = run.toolRequests.map((call) => {
        return { ...call, callId: `call_${run.id.slice("run_".length)}_${call.callId}`, output };
      });
      history.push({ role: "assistant", content: "", calls });
      await ask();
    }
  }
  scene.moments.armed = false;
  if (scene.join) await client.joinAgain();
}

/**
 * Takes the conversation up again, however it ended, in a way that needs what the hooks kept in `threadState`. Then has
 * one more turn, in which they have nothing to add.
 */
export async function comeBack(scene: Scene, client: Client): Promise<void> {
  const {
    threadId,
    case: { later, mask, counter },
  } = scene;
  if (!threadId || !(mask || counter)) return;
  const turn = (body: object) => client.drive("native", "/v1/runs", { body: { input: "And now?", ...body } });
  const respond = async (body: object, headers?: Record<string, string>) =>
    JSON.parse(
      (await client.drive("responses", "/v1/responses", { body: { input: "And now?", ...body }, headers })).body,
    );
  const branch = async (body: object) => {
    const after = scene.counts.length;
    await respond(body);
    scene.branches.set(scene.threadId, { from: threadId, after });
  };

  scene.phase = "later";
  scene.remembers = scene.knowing.has(threadId);
  if (later === "turn") await turn({ threadId });
  else if (later === "edit") {
    const runs: Run[] = (await client.get(`/v1/runs?threadId=${threadId}`)).data;
    await turn({ threadId, replace: runs.findLast(({ replacedBy }) => !replacedBy)?.id });
  } else {
    const { id, output } = await respond({}, { "x-thread-id": threadId });
    if (later === "branch") {
      // The first request to follow a response goes on with its thread.
      await respond({ previous_response_id: id });
      await branch({ previous_response_id: id });
    } else {
      const input = [
        { type: "item_reference", id: output?.at(-1).id },
        { role: "user", content: "And now?" },
      ];
      await branch({ input });
    }
  }

  scene.phase = "idle";
  const written = scene.stateWrites.length;
  // If a hook outside `mask` answered in the model's place, `mask` has yet to see what the last turn brought.
  const isOutside = scene.case.wrappers.some(({ does, innermost }) => does === "answer" && !innermost);
  const hasNews = isOutside && scene.wrapped.at(-1) === "answer";
  await turn({ threadId: scene.threadId });
  scene.idleWrites.push(...scene.stateWrites.slice(written).filter((hook) => !(hasNews && hook === "mask")));
}

async function pausedRun(client: Client): Promise<Run | undefined> {
  return (await client.get("/v1/runs?status=paused")).data[0];
}

/** Enough of them for compaction to begin. Gives those that the client is to send. */
async function earlierTurns(scene: Scene, client: Client, threadId: string | undefined): Promise<Said[]> {
  const content = `${scene.text} ${"and so on ".repeat(40)}`;
  if (threadId) {
    for (let i = 0; i < 2; i++) await client.drive("native", "/v1/runs", { body: { threadId, input: content } });
  }
  if (scene.case.history !== "resent") return [];
  const call = { callId: "old", name: "locate", input: { note: scene.text }, output: scene.text };
  return [
    { role: "user", content },
    { role: "assistant", content: "", calls: [call] },
    { role: "assistant", content },
  ];
}

function question({ text, key, case: { file } }: Scene): Said {
  const data = Buffer.from(text.replace(ADDRESS, "home")).toString("base64");
  return { role: "user", content: text, ...(file && { file: { name: `${key}.txt`, data } }) };
}
