import { spoiled } from "../../hooks/event-chain.ts";
import type { Handler } from "../../hooks/handler.ts";
import type { RunHooks } from "../../hooks/run-hooks.ts";
import { filterJson, filterString } from "../../hooks/text-filters.ts";
import type { HookEvent } from "../../hooks/types.ts";
import type { RunEvent } from "../../schema/events.ts";
import { parseJson, sameJson } from "../../schema/json.ts";
import { cutOutput } from "../../util/cut.ts";

/**
 * Filters every field of an event that a model, a tool or a hook supplied. Deltas are filtered as they stream,
 * and `output` and `object` are made of them. With no `default`, a new type of event cannot be added without a decision here.
 */
export async function filterEvent(filters: readonly Handler[], event: RunEvent): Promise<RunEvent> {
  const notice = (text: string) => filterString(filters, "notice", text);
  switch (event.type) {
    case "tool.call":
    case "tool.request":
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

/** Sets the fields of an event that follow from its others, once the hooks have had their say. */
export function reconcile(hooks: RunHooks, passed: HookEvent, raw: RunEvent): HookEvent {
  if (passed.type === "approval.request") {
    // The approver is told if what they see is not what will run. A hook can set that flag, but not clear it.
    const { name, input, by } = raw as typeof passed;
    const { by: _, ...shown } = passed;
    return {
      ...shown,
      altered: shown.altered || shown.name !== name || !sameJson(input, shown.input),
      ...(by && { by }),
    };
  }
  if (passed.type !== "output.ready" && passed.type !== "run.complete") return passed;
  const before = raw as typeof passed;
  if (before.object === undefined) return passed;
  // `object` follows `output`, so a hook that rewrites only the text has not left the original behind.
  const onlyObject = passed.output === before.output && !sameJson(before.object, passed.object ?? before.object);
  const output = onlyObject ? JSON.stringify(passed.object) : passed.output;
  const object = parseJson(output);
  if (object === undefined) throw spoiled(hooks, passed, "output");
  return { ...passed, output, object };
}

const MOST_ERROR_CHARS = 2000;

/** Comes after the filters, which would not recognise a secret that had been cut in two. */
export function cutEvent(event: RunEvent, toolResultBytes: number): RunEvent {
  if (event.type === "tool.result") return { ...event, output: cutOutput(event.output, toolResultBytes) };
  if (event.type !== "run.error" || event.message.length <= MOST_ERROR_CHARS) return event;
  return { ...event, message: `${event.message.slice(0, MOST_ERROR_CHARS).toWellFormed()} …` };
}
