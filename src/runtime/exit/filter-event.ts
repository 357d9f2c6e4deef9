import type { Handler } from "../../hooks/handler.ts";
import { filterJson, filterString } from "../../hooks/text-filters.ts";
import type { EventOf, RunEvent } from "../../schema/events.ts";
import { type Json, jsonText, sameJson } from "../../schema/json.ts";

/**
 * Filters every field of an event that a model, a tool or a hook supplied. Deltas are filtered by the block instead,
 * and `output` is made of them. With no `default`, a new type of event cannot be added without a decision here.
 */
export async function filterEvent(filters: readonly Handler[], event: RunEvent): Promise<RunEvent> {
  const notice = (text: string) => filterString(filters, "notice", text);
  switch (event.type) {
    case "tool.call":
      return { ...event, input: await filterJson(filters, "toolInput", event.input) };
    case "tool.result":
      return { ...event, output: await filterJson(filters, "toolOutput", event.output) };
    case "approval.request":
      return {
        ...event,
        input: await filterJson(filters, "toolInput", event.input),
        reason: await notice(event.reason),
      };
    case "custom":
      return {
        ...event,
        name: await filterString(filters, "custom", event.name),
        data: await filterJson(filters, "custom", event.data),
      };
    case "run.error":
      return { ...event, message: await notice(event.message) };
    case "run.complete":
      return event.reason === undefined ? event : { ...event, reason: await notice(event.reason) };
    case "text.delta":
    case "reasoning.delta":
    case "tool.delta":
      throw new TypeError(`${event.type} cannot be filtered whole`);
    case "run.start":
    case "run.cancelled":
    case "step.start":
    case "step.end":
    case "context.info":
    case "context.compacted":
    case "tool.start":
    case "output.ready":
      return event;
  }
}

/** Tells the approver if what they are shown is not what will run. A hook can set the flag, but not clear it. */
export function markAltered(shown: EventOf<"approval.request">, raw: RunEvent): EventOf<"approval.request"> {
  const { name, input } = raw as typeof shown;
  const changed = shown.name !== name || !sameJson(input, shown.input);
  return { ...shown, altered: shown.altered || changed };
}

/** Comes after the filters, which would not recognise a secret that had been cut in two. */
export function cutResult(event: RunEvent, maxBytes: number): RunEvent {
  return event.type === "tool.result" ? { ...event, output: cutOutput(event.output, maxBytes) } : event;
}

/** An output over the limit becomes the start of its text, and a marker. */
export function cutOutput(output: Json, maxBytes: number): Json {
  const text = jsonText(output);
  const MOST_BYTES_PER_UNIT = 3;
  if (text.length * MOST_BYTES_PER_UNIT <= maxBytes) return output;
  const encoder = new TextEncoder();
  if (encoder.encodeInto(text, new Uint8Array(maxBytes)).read === text.length) return output;
  const marker = `\n[truncated: cut to ${maxBytes} bytes]`;
  const { read } = encoder.encodeInto(text, new Uint8Array(Math.max(0, maxBytes - marker.length)));
  return text.slice(0, read) + marker;
}
