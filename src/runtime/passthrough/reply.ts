import type { Handler } from "../../hooks/handler.ts";
import {
  filterString,
  flushText,
  mayHoldText,
  openPipeline,
  type Pipeline,
  pushText,
} from "../../hooks/text-filters.ts";
import type { DeltaEvent, NativeEvent, ProviderRefusal, RunEvent } from "../../schema/events.ts";
import type { JsonObject } from "../../schema/json.ts";
import { type Awaitable, andThen } from "../../util/async.ts";
import { inSlices } from "../../util/pace.ts";
import type { RunCore } from "../run/run.ts";
import { type FieldKind, isBytes, mapFields, textKey } from "./fields.ts";

// The exit's side of passthrough: a reply's native fields pass the text filters, and its text keeps to its blocks.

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
    if (kind !== "file" || !isBytes(text, label)) found.set(kind + textKey(text, label), [text, kind, label]);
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

type Pass = (event: RunEvent) => Awaitable<RunEvent | null>;

/** A block of text that the filters may not have finished with. */
interface TextBlock {
  id: string;
  input: string;
  output: string;
  /** What has come since its last delta. */
  after: RunEvent[];
}

/** How many characters are compared to find where one text goes on in another. */
const ANCHOR = 12;

/**
 * Takes the place of `ReplyFilter` for a reply with native events. A client joins the blocks of text, so they share one set of
 * filters. It also tells them apart, so what those let out late is still given to the block that it came from.
 */
export class BlockFilter {
  readonly #core: RunCore;
  readonly #filters: readonly Handler[];
  readonly #pass: Pass;
  #text: Pipeline | undefined;
  /** Oldest first. */
  #blocks: TextBlock[] = [];
  #lastId = "";
  #reasoning: { id: string; pipeline: Pipeline } | undefined;
  /** What was published of the reasoning since the last native event. */
  #shownReasoning = "";

  constructor(core: RunCore, pass: Pass) {
    this.#core = core;
    this.#filters = core.hooks.at("onText");
    this.#pass = pass;
  }

  get isOpen(): boolean {
    return this.#text !== undefined || this.#reasoning !== undefined;
  }

  take(event: RunEvent): Awaitable<RunEvent | null> {
    const last = this.#blocks.at(-1);
    if (event.type === "text.delta") {
      return last?.id === event.id && last.after.length === 0 ? this.#push(last, event.text) : this.#begin(event);
    }
    const isBehind = last && (this.#blocks.length > 1 || last.after.length > 0 || mayHoldText(this.#text ?? []));
    if (!isBehind) {
      this.#blocks = [];
      return this.#passOther(event);
    }
    last.after.push(event);
    return null;
  }

  /** The reply is over: lets out all that is held or waiting. */
  async end(): Promise<void> {
    const rest = this.#text ? await flushText(this.#text) : "";
    this.#text = undefined;
    // Text that a filter adds once every block has ended needs an id of its own.
    if (this.#blocks.length === 0) this.#blocks = [{ id: `${this.#lastId}f`, input: "", output: "", after: [] }];
    await this.#share(rest, true);
    await this.#endBlock();
    await this.#endReasoning();
  }

  /** What the filters hold when a run aborts may be the start of a secret, so it is dropped rather than flushed. */
  drop(): void {
    this.#text = this.#reasoning = undefined;
    this.#blocks = [];
  }

  async #begin({ id, text }: DeltaEvent): Promise<RunEvent | null> {
    await this.#endReasoning();
    this.#text ??= await openPipeline(this.#filters, "text");
    const block = { id, input: "", output: "", after: [] };
    this.#blocks.push(block);
    this.#lastId = id;
    return this.#push(block, text);
  }

  #push(block: TextBlock, text: string): Awaitable<RunEvent | null> {
    block.input += text;
    return andThen(pushText(this.#text ?? [], text), (out) =>
      this.#blocks.length === 1 ? this.#release(block, out) : this.#share(out, false),
    );
  }

  #release(block: TextBlock, text: string): Awaitable<RunEvent | null> {
    block.output += text;
    return text === "" ? null : this.#pass({ type: "text.delta", id: block.id, text });
  }

  /** Shares what the filters have let out among the blocks. */
  async #share(released: string, isAll: boolean): Promise<null> {
    let text = released;
    while (this.#blocks.length > 1) {
      const [block, next] = this.#blocks as [TextBlock, TextBlock];
      const length = (text === "" ? undefined : shareOf(block, next, text)) ?? (isAll ? text.length : undefined);
      if (length === undefined) break;
      await this.#release(block, text.slice(0, length));
      await this.#endBlock();
      await this.#endReasoning();
      text = text.slice(length);
    }
    await this.#release(this.#blocks[0] as TextBlock, text);
    return null;
  }

  async #endBlock(): Promise<void> {
    for (const event of this.#blocks.shift()?.after ?? []) await this.#passOther(event);
  }

  async #passOther(event: RunEvent): Promise<RunEvent | null> {
    if (event.type !== "reasoning.delta" || event.id !== this.#reasoning?.id) await this.#endReasoning();
    if (event.type === "native.start" || event.type === "native.end") return this.#passNative(event);
    if (event.type !== "reasoning.delta") return this.#pass(event);
    this.#reasoning ??= { id: event.id, pipeline: await openPipeline(this.#filters, "reasoning") };
    return this.#releaseReasoning(event.id, await pushText(this.#reasoning.pipeline, event.text));
  }

  async #endReasoning(): Promise<void> {
    const open = this.#reasoning;
    this.#reasoning = undefined;
    if (open) await this.#releaseReasoning(open.id, await flushText(open.pipeline));
  }

  async #releaseReasoning(id: string, text: string): Promise<RunEvent | null> {
    const shown = text === "" ? null : ((await this.#pass({ type: "reasoning.delta", id, text })) as DeltaEvent | null);
    this.#shownReasoning += shown?.text ?? "";
    return shown;
  }

  /** The end of signed thinking comes with the words that were signed. They have had their deltas, and go no further. */
  async #passNative(event: NativeEvent): Promise<RunEvent | null> {
    const { thinking } = event.fields;
    const isThinking = event.of === "reasoning" && typeof thinking === "string";
    const fields = await filterFields(this.#core, event.fields, isThinking && thinking !== this.#shownReasoning);
    this.#shownReasoning = "";
    return this.#pass({ ...event, fields: isThinking ? { ...fields, thinking: "" } : fields });
  }
}

/**
 * How much of `text` completes a block. Undefined if all of it is the block's and more is to come. Where a filter has
 * rewritten the very end of the block this is a guess, which can only move some characters to a neighbouring block.
 */
function shareOf({ input, output }: TextBlock, next: TextBlock, text: string): number | undefined {
  const anchor = output.slice(-ANCHOR);
  const at = input.startsWith(output) ? output.length - anchor.length : input.lastIndexOf(anchor);
  const held = at < 0 ? undefined : input.slice(at + anchor.length);
  if (held !== undefined && text.startsWith(held)) return held.length;
  if (held?.startsWith(text)) return undefined;
  let length = 0;
  while (!startAlike(text.slice(length, length + ANCHOR), next.input)) length++;
  return length;
}

const startAlike = (a: string, b: string): boolean => a.startsWith(b.slice(0, a.length));
