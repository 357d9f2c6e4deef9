import type { Handler } from "../../hooks/handler.ts";
import { filterString } from "../../hooks/text-filters.ts";
import type { ProviderRefusal } from "../../schema/events.ts";
import { isRecord, type JsonObject } from "../../schema/json.ts";
import { inSlices } from "../../util/pace.ts";
import type { RunCore } from "../run/run.ts";
import { type FieldKind, mapFields, textKey } from "./fields.ts";

// The exit's side of passthrough: a reply's native fields pass the text filters.

/**
 * Passes a provider's fields through the text filters. What the provider needs again is not rewritten but sealed, so that the
 * caller cannot read it and can still send it back. `isRewritten` says that the text which they sign has been changed.
 */
export async function filterFields(core: RunCore, fields: JsonObject, isRewritten = false): Promise<JsonObject> {
  const { hooks, services, state } = core;
  const filters = hooks.at("onText");
  const seal = (text: string) => services.sealer.sealToken(state.auth, text);
  const found = new Map<string, [text: string, kind: FieldKind, label?: string]>();
  function visit(text: string, kind: FieldKind, label?: string): string {
    if (kind !== "bytes") found.set(kind + textKey(text, label), [text, kind, label]);
    return text;
  }
  if (filters.length > 0) await inSlices(mapFields(fields, { visit }));

  const shown = new Map<string, string>();
  for (const [key, [text, kind, label]] of found) {
    // Under its own name, any signature would be taken for a credential.
    const name = kind === "token" ? undefined : label;
    const filtered = await filterString(filters, kind === "input" ? "toolInput" : "toolOutput", text, name);
    if (filtered !== text) shown.set(key, kind === "id" || kind === "token" ? await seal(text) : filtered);
  }

  const signed: [block: JsonObject, copy: JsonObject, isChanged: boolean][] = [];
  const mapped = await inSlices(
    mapFields(fields, {
      visit: (text, kind, label) => shown.get(kind + textKey(text, label)) ?? text,
      signed(block, mapped) {
        const copy = { ...mapped };
        signed.push([block, copy, mapped !== block]);
        return copy;
      },
    }),
  );
  for (const [block, copy, isChanged] of signed) {
    // A mask would change such words on their way back, and the signature would no longer fit them.
    const words = block.thinking ?? block.text;
    const wouldChange = async () =>
      hooks.guardsModel && typeof words === "string" && (await hooks.findSecrets(words)).length > 0;
    if (isRewritten || isChanged || (await wouldChange())) copy.signature = await seal(JSON.stringify(block));
  }
  return mapped ?? {};
}

/** A client acts on these words, and could not on a rewritten one. So one that a filter would change is left out. */
export async function filterRefusal(filters: readonly Handler[], refusal: ProviderRefusal): Promise<ProviderRefusal> {
  async function unchanged(words: Record<string, string>): Promise<Record<string, string>> {
    const kept: [string, string][] = [];
    for (const [name, word] of Object.entries(words)) {
      if (/^\d{1,6}$/.test(word) || (await filterString(filters, "notice", word)) === word) kept.push([name, word]);
    }
    return Object.fromEntries(kept);
  }
  return { status: refusal.status, fields: await unchanged(refusal.fields), headers: await unchanged(refusal.headers) };
}

/**
 * Chat completions may repeat their reasoning in a list of details. Words in it that have not been published as deltas would get
 * past the hooks that read those, so they are left out and sealed. `shown` is undefined if the reply had no such deltas.
 */
export async function filterReplyEnd(
  core: RunCore,
  fields: JsonObject,
  shown: string | undefined,
): Promise<JsonObject> {
  const filtered = await filterFields(core, fields);
  const details = detailsOf(fields);
  const copies = [...detailsOf(filtered)];
  let from = 0;
  for (const [i, detail] of details.entries()) {
    const key = "summary" in detail ? "summary" : "text";
    const [words, copy] = [detail[key], copies[i]?.[key]];
    if (typeof words !== "string" || typeof copy !== "string") continue;
    if (shown !== undefined && from >= 0) from = shown.indexOf(words, from);
    const left =
      shown === undefined ? await filterString(core.hooks.at("onText"), "reasoning", copy) : from < 0 ? "" : copy;
    if (left === words) continue;
    const signature = await core.services.sealer.sealToken(core.state.auth, JSON.stringify(detail));
    copies[i] = { ...copies[i], [key]: left, signature };
  }
  if (copies.length === 0) return filtered;
  const choice = filtered.choice as { message: JsonObject };
  return { ...filtered, choice: { ...choice, message: { ...choice.message, reasoning_details: copies } } };
}

function detailsOf({ choice }: JsonObject): JsonObject[] {
  const details = isRecord(choice) && isRecord(choice.message) && choice.message.reasoning_details;
  return Array.isArray(details) ? (details.filter(isRecord) as JsonObject[]) : [];
}
