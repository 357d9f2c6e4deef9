import type { Frame } from "../schema/events.ts";
import type { Decision } from "../schema/requests.ts";
import type { Run } from "../schema/runs.ts";
import { sleep } from "../util/async.ts";
import type { Client, RunOptions } from "./api.ts";
import { requireSuccess } from "./error.ts";
import type { NumberedFrame } from "./frames.ts";
import { type Http, type Post, post, postResults, runPath } from "./http.ts";
import type { Reconnect } from "./link.ts";
import { type ClientRequest, toRunRequest } from "./request.ts";
import { isSchema, type TypedRun, typedRun } from "./schema.ts";
import { createStream } from "./stream.ts";
import { runTools } from "./tools.ts";

type RunMethods = Pick<
  Client,
  "run" | "stream" | "events" | "wait" | "decide" | "decideStream" | "sendResults" | "sendResultsStream"
>;

const FIRST_POLL_MS = 50;
const LONGEST_POLL_MS = 2000;

/** The methods that set a run going, or follow one to its next stop. */
export function runMethods(http: Http, reconnect: Reconnect): RunMethods {
  const send = ({ path, call }: Post, signal?: AbortSignal) => http.json<Run>(path, { ...call, signal });

  /** Takes a run through the pauses that `tools` can answer. */
  async function finish<T>(first: Run, { tools = {}, schema, signal }: RunOptions<T>): Promise<TypedRun<T>> {
    for (let run = first; ; ) {
      // A server of the first release has no `toolRequests`.
      const results = await runTools(tools, requireSuccess(run).toolRequests ?? [], signal);
      if (results.length === 0) return typedRun(run, schema);
      run = await send(postResults(run.id, results), signal);
    }
  }

  return {
    async run(request, options = {}) {
      const opening = post("v1/runs", () => toRunRequest(request), options.idempotencyKey);
      return finish(await send(opening, options.signal), withSchema(request, options));
    },

    // The server cannot tell a cut from a goodbye. So it is told to go on, and a goodbye is said with a cancel.
    stream({ onDisconnect, ...request }, options = {}) {
      const body = () => toRunRequest({ ...request, onDisconnect: onDisconnect ?? "continue" });
      const goesOn = onDisconnect === "continue" || request.background;
      return createStream(http, reconnect, withSchema(request, options), {
        opening: post("v1/runs/stream", body, options.idempotencyKey ?? randomKey()),
        cancelledBy: goesOn ? undefined : onDisconnect ? "server" : "client",
      });
    },

    events: (runId, options = {}) => createStream(http, reconnect, options, { runId, after: options.after }),

    async wait(runId, options = {}) {
      const { signal } = options;
      for (let delay = FIRST_POLL_MS; ; delay = Math.min(delay * 2, LONGEST_POLL_MS)) {
        const run = await http.json<Run>(runPath(runId), { signal });
        if (run.status !== "running") return finish(run, options);
        await sleep(delay, signal);
      }
    },

    decide: async (runId, approvalId, decision, options = {}) =>
      finish(await send(postDecision(runId, approvalId, decision), options.signal), options),

    decideStream: (runId, approvalId, decision, options = {}) =>
      createStream(http, reconnect, options, {
        opening: postDecision(runId, approvalId, decision),
        runId,
        begins: afterPause((frame) => frame.type === "approval.request" && frame.approvalId === approvalId),
      }),

    sendResults: async (runId, results, options = {}) =>
      finish(await send(postResults(runId, results), options.signal), options),

    sendResultsStream: (runId, results, options = {}) =>
      createStream(http, reconnect, options, {
        opening: postResults(runId, results),
        runId,
        begins: afterPause((frame) => frame.type === "tool.request" && frame.callId === results[0]?.callId),
      }),
  };
}

function withSchema<T>({ output }: ClientRequest<T>, { schema, tools, signal }: RunOptions<T>): RunOptions<T> {
  const sent = output?.schema;
  return { tools, signal, schema: schema ?? (isSchema(sent) ? sent : undefined) };
}

function postDecision(runId: string, approvalId: string, decision: Decision): Post {
  return post(runPath(runId, `/approvals/${encodeURIComponent(approvalId)}`), decision);
}

/** A replay leaves out the frame of a pause that is over, so the first gap in the ids after its cause marks its end. */
function afterPause(isCause: (frame: Frame) => boolean): (numbered: NumberedFrame) => boolean {
  let lastBefore: number | undefined;
  return ({ id, frame }) => {
    if (lastBefore !== undefined && id > lastBefore + 1) return true;
    if (lastBefore !== undefined || isCause(frame)) lastBefore = id;
    return false;
  };
}

/** `crypto.randomUUID` is missing from pages that are served over plain HTTP. */
export function randomKey(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("-");
}
