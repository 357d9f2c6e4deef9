import type { Auth } from "../../hooks/types.ts";
import { isDelta, type RunEvent } from "../../schema/events.ts";
import type { RunRecord } from "../../store/store.ts";
import { parseInSteps, stringifyInSteps } from "../../util/large-json.ts";
import { createPacer, inSlices, isStepDue, type Steps } from "../../util/pace.ts";
import type { ActiveRun } from "../run/run.ts";
import type { RunHints } from "../run/state.ts";
import type { Services } from "../services.ts";
import { sealedText } from "../threads/items.ts";

// A caller may name any item of a response by its provider's id. So the events of each response are stored, and for each
// of those ids an empty blob, by whose digest the run is found.

const nameOfItem = (id: string) => `item ${id}`;

/** Stores the events that have been published since the run's latest request. */
export async function keepResponse({ services, exit, hints }: ActiveRun): Promise<void> {
  const events = await inSlices(responseEvents(exit.events ?? []));
  const response = await services.sealer.sealBlob(await inSlices(stringifyInSteps(events)));
  const blobs = [response];
  for (const id of new Set(events.map(itemIdIn))) {
    if (typeof id === "string")
      blobs.push({ digest: await services.sealer.digestOf(nameOfItem(id)), bytes: new Uint8Array() });
  }
  exit.keepBlobs(blobs);
  hints.responses = [...(hints.responses ?? []), response.digest];
}

function itemIdIn(event: RunEvent): unknown {
  if (event.type === "tool.request") return event.native?.id;
  return (event.type === "native.start" || event.type === "native.end") && event.of === "item" && event.fields.id;
}

const IN_RESPONSE = /^(?:native\.|step\.start|tool\.(?:start|request))/;

/** The events that a response's items are made from, with each block's text in one delta. */
function* responseEvents(events: readonly RunEvent[]): Steps<RunEvent[]> {
  const kept: RunEvent[] = [];
  for (const event of events) {
    const last = kept.at(-1);
    if (isDelta(event) && last && isDelta(last) && last.id === event.id) last.text += event.text;
    else if (isDelta(event) || IN_RESPONSE.test(event.type)) kept.push({ ...event });
    if (isStepDue()) yield;
  }
  return kept;
}

export async function readResponses(services: Services, { run, carry }: RunRecord): Promise<RunEvent[][]> {
  const { responses: digests = [] }: RunHints = carry;
  const responses: RunEvent[][] = [];
  const pace = createPacer();
  for (const digest of digests) {
    const text = await sealedText(services, run.id, digest);
    if (text) responses.push((await inSlices(parseInSteps(text))) as unknown as RunEvent[]);
    await pace();
  }
  return responses;
}

export async function runWithItem(services: Services, { tenant, user }: Auth, id: string): Promise<string | undefined> {
  const { store, sealer } = services;
  const runWith = async (digest: string | undefined) =>
    digest && ((await store.runWithBlob(tenant, user ?? null, digest)) ?? undefined);
  const name = nameOfItem(id);
  return (await runWith(await sealer.digestOf(name))) ?? runWith(await sealer.previousDigestOf(name));
}
