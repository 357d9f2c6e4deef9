import { withPartsOf } from "../../hooks/messages.ts";
import type { ModelMessage } from "../../models/model.ts";
import { isRecord, type Json, type JsonObject } from "../../schema/json.ts";
import { givenParts, type NativeFields, type Part, partsOfType, withParts } from "../../schema/parts.ts";
import type { InputMessage } from "../../schema/requests.ts";
import { inSlices, isStepDue, mapInSteps, type Steps } from "../../util/pace.ts";
import { messagesOf } from "../entrance/history.ts";
import type { ActiveRun } from "../run/run.ts";
import type { NativePlan, Turn } from "../run/state.ts";

// A caller who goes on from a stored conversation sends only what is new. This makes one request of that and the turns
// before it, each of which was once a part of another request.

const partsIn = (messages: readonly object[]) => messages.flatMap((message) => givenParts(message) ?? []);

const placesOf = (parts: readonly Part[]) => parts.flatMap(({ native }) => native?.at ?? []);

const callsIn = (message: ModelMessage | undefined) => partsOfType((message && givenParts(message)) ?? [], "call");

const wireIdOf = ({ native }: Part) => String(native?.fields.call_id ?? native?.fields.id);

/** Whether a request held any of this turn. */
export const isPlaced = ({ messages }: { messages: readonly object[] }): boolean =>
  placesOf(partsIn(messages)).length > 0;

/** Gives the results of a run that goes on the fields that the request had for them. Call it once the turn has them. */
export async function takeResults(
  run: ActiveRun,
  input: readonly InputMessage[],
  shownIds: ReadonlyMap<string, string>,
): Promise<void> {
  const { state } = run;
  run.takeHistory = undefined;
  const calls = new Map(input.flatMap(({ toolCalls = [] }) => toolCalls).map((call) => [call.callId, call]));
  const own = new Set<ModelMessage>();
  const turn = state.turns.at(-1) as Turn;
  turn.messages = turn.messages.map((message) => {
    const sent = message.role === "tool" && calls.get(shownIds.get(message.callId) ?? "");
    if (!sent) return message;
    const result = withPartsOf(sent, { ...message });
    own.add(result);
    return result;
  });
  state.turns = await inSlices(fitToRequest(run, state.turns, own));
}

/**
 * Joins stored turns and a request's `own`. If those begin with results for calls that the former have, the calls stay as
 * the provider made them. A branch may answer any turn's calls, and leaves out what followed.
 */
export function withAnswers(stored: readonly Turn[], own: readonly Turn[], isBranch: boolean): Turn[] {
  const [reply, ...results] = own[0]?.messages ?? [];
  const sentIds = callsIn(reply).map(wireIdOf);
  const hasAll = (ids: object) => sentIds.every((id) => Object.hasOwn(ids, id));
  const index = sentIds.length > 0 ? stored.findLastIndex((turn) => hasAll(idsOf(turn))) : -1;
  const turn = stored[index];
  if (!turn || (!isBranch && index < stored.length - 1)) return [...stored, ...own];

  const shownIds = idsOf(turn);
  const answers = new Map(results.map((result, i) => [shownIds[sentIds[i] as string], result]));
  const messages = turn.messages.map((message) => {
    const answer = message.role === "tool" && answers.get(message.callId);
    // It stays the same object, by which it is known as the request's own.
    return answer ? Object.assign(answer, { callId: message.callId }) : message;
  });
  const published = [...(turn.published ?? []), ...(own[0]?.published ?? [])];
  return [...stored.slice(0, index), { ...turn, messages, published }, ...own.slice(1)];
}

/** A turn that the caller has sent back has the caller's ids in its parts. */
function idsOf({ shownIds, messages }: Turn): Record<string, string> {
  return shownIds ?? Object.fromEntries(callsIn(messages[0]).map((part) => [wireIdOf(part), part.call.callId]));
}

/** Numbers the request's `own` messages after the others, and takes the stale cache marks off those. It changes the plan too. */
export function* fitToRequest(run: ActiveRun, turns: readonly Turn[], own: ReadonlySet<ModelMessage>): Steps<Turn[]> {
  const { plan } = run.state;
  const native = plan.native as NativePlan;
  const earlierParts = partsIn(messagesOf(turns).filter((message) => !own.has(message)));
  const ownParts = partsIn([...own]);
  const stale = yield* staleMarks(earlierParts, [...native.system, ...ownParts], native.fields);

  // The system messages that the request opens with come before all the rest.
  const leading = placesOf(native.system).reduce((next, at) => (at === next ? next + 1 : next), 0);
  const [earlier, later] = [rangeOf(earlierParts), rangeOf(ownParts)];
  const earlierShift = Math.max(0, leading - earlier.first);
  const ownShift = Math.max(0, earlier.last + earlierShift + 1 - later.first);
  if (earlierShift + ownShift + stale.size === 0) return [...turns];

  const system = native.system.map((part) => ((part.native?.at ?? 0) > later.first ? moved(part, ownShift) : part));
  run.state.plan = { ...plan, native: { ...native, system } };
  function fit(message: ModelMessage): ModelMessage {
    const shift = own.has(message) ? ownShift : earlierShift;
    const parts = givenParts(message)?.map((part) => moved(stale.has(part) ? unmarked(part) : part, shift));
    return withParts({ ...message }, parts);
  }
  return yield* mapInSteps(turns, (turn) => ({ ...turn, messages: turn.messages.map(fit) }));
}

function rangeOf(parts: readonly Part[]): { first: number; last: number } {
  let [first, last] = [Infinity, -Infinity];
  for (const at of placesOf(parts)) [first, last] = [Math.min(first, at), Math.max(last, at)];
  return { first, last };
}

function moved(part: Part, shift: number): Part {
  const { native } = part;
  return native?.at === undefined || shift === 0 ? part : { ...part, native: { ...native, at: native.at + shift } };
}

/** Anthropic refuses a request with more. */
const MAX_MARKS = 4;

/**
 * The earlier parts whose cache marks must go. The latest marks stay, as many as the request's own leave room for. One with
 * a different `ttl` goes too, since the provider demands that marks be ordered by that.
 */
function* staleMarks(earlier: readonly Part[], own: readonly Part[], fields: JsonObject): Steps<Set<Part>> {
  const marksOf = ({ native }: Part) => [...marksIn(native?.fields), ...marksIn(native?.message)];
  const marks = [...marksIn(fields), ...marksIn(fields.tools), ...own.flatMap(marksOf)];
  const stale = new Set<Part>();
  for (const part of earlier.toReversed()) {
    const found = marksOf(part);
    const all = found.length > 0 ? [...marks, ...found] : [];
    if (all.length > MAX_MARKS || new Set(all.map(({ ttl = "5m" }) => ttl)).size > 1) stale.add(part);
    else marks.push(...found);
    if (isStepDue()) yield;
  }
  return stale;
}

/** The marks on a block or a list of them, and on the blocks in their `content`. */
function marksIn(value: Json | undefined): JsonObject[] {
  if (Array.isArray(value)) return value.flatMap(marksIn);
  if (!isRecord(value)) return [];
  const { cache_control: mark, content } = value as JsonObject;
  return [...(isRecord(mark) ? [mark as JsonObject] : []), ...marksIn(content)];
}

function withoutMarks(value: Json): Json {
  if (Array.isArray(value)) return value.map(withoutMarks);
  if (!isRecord(value)) return value;
  const { cache_control: _, ...block } = value as JsonObject;
  return block.content ? { ...block, content: withoutMarks(block.content) } : block;
}

function unmarked(part: Part): Part {
  const { fields, message, ...native } = part.native as NativeFields;
  const strip = (block: JsonObject) => withoutMarks(block) as JsonObject;
  return { ...part, native: { ...native, fields: strip(fields), ...(message && { message: strip(message) }) } };
}
