import type { StreamEnding } from "../../dialects/encoder.ts";
import { replyOf } from "../../dialects/passthrough/encoder.ts";
import { readOutputItemId, responsesEncoder } from "../../dialects/responses/encoder.ts";
import type { ResponsesRequest } from "../../dialects/responses/parser.ts";
import type { Fields } from "../../dialects/wire.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { wrongField } from "../../schema/errors.ts";
import type { RunEvent } from "../../schema/events.ts";
import { callersId } from "../../schema/ids.ts";
import type { RunSummary } from "../../schema/runs.ts";
import type { Auth } from "../../schema/scope.ts";
import { createPacer, inSlices, type Steps } from "../../util/pace.ts";
import { unlessMissing } from "./chats.ts";
import type { ProtocolRequest } from "./request.ts";

// Under passthrough a response's items have their provider's ids. One that a later request names is encoded again from the
// published events, so that request is read just as if its caller had sent the item back.

/** A request, its caller, and the runtime through which that reads its earlier responses. */
export interface Access {
  runtime: Runtime;
  auth: Auth;
  incoming: ProtocolRequest;
}

/** Even an admin, who may read any run, does not continue another user's conversation. */
export async function ownRun({ runtime, auth }: Access, runId: string | undefined): Promise<RunSummary | undefined> {
  const run = await runtime.summary(auth, runId ?? "").catch(unlessMissing);
  const isStored = run?.parentRunId === null && run.transcript !== false;
  return isStored && run.user === (auth.user ?? null) ? run : undefined;
}

/** The request with the provider's items that it names in their places. `paths` are those places, and `runs` made the items. */
export async function withProvidersItems(
  access: Access,
  request: ResponsesRequest,
): Promise<{ body: ResponsesRequest; runs: RunSummary[]; paths: ReadonlySet<string> }> {
  const { runtime, auth, incoming } = access;
  const runs: RunSummary[] = [];
  const paths = new Set<string>();
  if (!incoming.isPassthrough || !Array.isArray(request.input)) return { body: request, runs, paths };
  const items = new Map<unknown, Fields>();
  const seen = new Set<string>();
  const pace = createPacer();

  async function find(id: string): Promise<Fields | undefined> {
    const runId = items.has(id) ? undefined : await runtime.runWithItem(auth, id);
    const run = runId && (await ownRun(access, runId));
    if (!run) return items.get(id);
    runs.push(run);
    for (const events of await runtime.responses(auth, run.id)) {
      for (const item of await inSlices(outputOf(run, events))) items.set(item.id, item);
    }
    return items.get(id);
  }

  const input = [...request.input];
  for (const [i, { type, id, role }] of input.entries()) {
    const isReference = type ? type === "item_reference" : role === undefined;
    if (!isReference || typeof id !== "string" || readOutputItemId(id)) continue;
    const path = `input[${i}]`;
    // Otherwise a small request could name one long answer thousands of times.
    if (seen.has(id)) throw wrongField(path, "This item is already in the input");
    seen.add(id);
    await pace();
    const item = await find(id);
    if (!item && !id.startsWith("rs_")) throw wrongField(path, "No such item", "not_found");
    if (!item) continue;
    input[i] = item;
    paths.add(path);
  }
  return { body: { ...request, input }, runs, paths };
}

function* outputOf(run: RunSummary, events: readonly RunEvent[]): Steps<Fields[]> {
  const ordered = yield* replyOf(events);
  const toolRequests = events.filter((event) => event.type === "tool.request").map(({ type: _, ...call }) => call);
  const calls = toolRequests.map((call) => ({ ...call, callId: callersId(run.id, call) }));
  const ending: StreamEnding = { status: "paused", usage: run.usage, approvals: [], toolRequests };
  const { pieces, finish } = ordered.finish({ reason: "stop", calls, usage: run.usage }, ending);
  const response = yield* responsesEncoder({ id: run.id, run }, { input: "" }).whole(pieces, finish);
  return (response as { output: Fields[] }).output;
}
