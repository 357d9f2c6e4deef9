import { flushText, mayHoldText, mayRewrite, openPipeline, type Pipeline, pushText } from "../../hooks/text-filters.ts";
import { type DeltaEvent, isDelta, type NativeEvent, type RunEvent } from "../../schema/events.ts";
import type { JsonObject } from "../../schema/json.ts";
import { type Awaitable, andThen } from "../../util/async.ts";
import { LOOKAHEAD, type Pass } from "../exit/reply-filter.ts";
import type { RunCore } from "../run/run.ts";
import { filterFields, filterReplyEnd } from "./reply.ts";
import { MAX_SIDE, runTogether, Seam } from "./seam.ts";

/** A block of text or of reasoning, with what has gone into the filters and what has come out. */
interface Block extends Pick<DeltaEvent, "type" | "id"> {
  channel: OpenChannel;
  input: string;
  output: string;
  /** The end of `output`, which waits for what is ahead of the block. */
  unsent: string;
}

/** One channel of a reply. */
interface OpenChannel {
  pipeline: Pipeline;
  /** The blocks that its filters may still hold text of, oldest first. */
  blocks: Block[];
  last?: Block;
  /** The end of the text that came before `last`. */
  earlier: string;
}

/** How many characters are compared to find where one text goes on in another. */
const ANCHOR = 12;

/**
 * Takes the place of `ReplyFilter` for a reply with native events. A client joins the blocks of a channel, so they share one set
 * of filters. But the client also sees each block, so text that the filters held back still goes out in its own block.
 */
export class BlockFilter {
  readonly #core: RunCore;
  readonly #pass: Pass;
  readonly #channels = new Map<DeltaEvent["type"], OpenChannel>();
  /** What has not been published in full, in the reply's order. */
  #queue: (Block | RunEvent)[] = [];
  #seam: Seam | undefined;
  /** How much of the answer has come since the last of the reasoning. */
  #sinceReasoning = 0;
  /** What was published of the reply's reasoning, if it has had any, and how much of that came before the last native event. */
  #shownReasoning: string | undefined;
  #shownBefore = 0;

  constructor(core: RunCore, pass: Pass) {
    this.#core = core;
    this.#pass = pass;
  }

  get isOpen(): boolean {
    return this.#channels.size > 0;
  }

  take(event: RunEvent): Awaitable<RunEvent | null> {
    const block = !this.#seam && this.#queue.length === 1 && isDelta(event) && this.#goesOnIn(event);
    if (!block) return this.#admit(event);
    return andThen(push(block, event.text), (text) => {
      block.output += text;
      return this.#release(block, text);
    });
  }

  /** The reply is over: lets out all that is held or waiting. */
  async end(): Promise<void> {
    while (this.#seam) await this.#crossSeam(this.#seam);
    await this.#flush("reasoning.delta");
    await this.#flush("text.delta");
    await this.#drain();
  }

  /** What the filters hold when a run aborts may be the start of a secret, so it is dropped rather than flushed. */
  drop(): void {
    this.#channels.clear();
    this.#queue = [];
    this.#seam = undefined;
  }

  async #admit(event: RunEvent): Promise<null> {
    this.#seam?.add(event);
    this.#seam ??= this.#seamAt(event);
    if (!this.#seam) await this.#enqueue(event);
    else if (this.#seam.isReady) await this.#crossSeam(this.#seam);
    return null;
  }

  #seamAt(event: RunEvent): Seam | undefined {
    if (!isDelta(event) || this.#goesOnIn(event)) return undefined;
    const channel = this.#channels.get(event.type);
    const before = channel && mayRewrite(channel.pipeline) ? tailOf(channel) : "";
    return runTogether(before, event.text) ? new Seam(before, event) : undefined;
  }

  /** The block after a seam gets new filters if the old ones would miss a secret there. */
  async #crossSeam(seam: Seam): Promise<void> {
    const [first, ...rest] = seam.events;
    this.#seam = undefined;
    const channel = this.#channels.get(first.type);
    if (channel && (await seam.hidesSecret(this.#core.hooks, channel.pipeline))) await this.#flush(first.type);
    await this.#enqueue(first);
    for (const event of rest) await this.#admit(event);
  }

  #goesOnIn({ id }: DeltaEvent): Block | undefined {
    const last = this.#queue.at(-1);
    return last && "channel" in last && last.id === id ? last : undefined;
  }

  async #enqueue(event: RunEvent): Promise<void> {
    if (isDelta(event)) {
      const block = this.#goesOnIn(event) ?? this.#addBlock(await this.#openChannel(event.type), event.type, event.id);
      share(block.channel, await push(block, event.text), false);
      this.#sinceReasoning = event.type === "text.delta" ? this.#sinceReasoning + event.text.length : 0;
    } else {
      this.#queue.push(event);
      if (event.type === "tool.start") this.#sinceReasoning += LOOKAHEAD;
    }
    // Reasoning is nearly always over when the answer begins, and the answer must not wait long to find out.
    if (this.#sinceReasoning >= LOOKAHEAD && this.#channels.get("reasoning.delta")?.blocks.length)
      await this.#flush("reasoning.delta");
    await this.#drain();
  }

  async #openChannel(type: DeltaEvent["type"]): Promise<OpenChannel> {
    const channel = this.#channels.get(type) ?? {
      pipeline: await openPipeline(this.#core.hooks.at("onText"), type === "text.delta" ? "text" : "reasoning"),
      blocks: [],
      earlier: "",
    };
    this.#channels.set(type, channel);
    return channel;
  }

  #addBlock(channel: OpenChannel, type: DeltaEvent["type"], id: string): Block {
    const block = { type, id, channel, input: "", output: "", unsent: "" };
    channel.blocks.push(block);
    channel.earlier = tailOf(channel);
    channel.last = block;
    this.#queue.push(block);
    return block;
  }

  async #flush(type: DeltaEvent["type"]): Promise<void> {
    const channel = this.#channels.get(type);
    if (!channel) return;
    this.#channels.delete(type);
    // Text that a filter adds once every block has ended needs an id of its own.
    if (channel.blocks.length === 0) this.#addBlock(channel, type, `${channel.last?.id}f`);
    share(channel, await flushText(channel.pipeline), true);
    channel.blocks = [];
  }

  /** Publishes the queue, as far as the first block that may get more text. */
  async #drain(): Promise<void> {
    for (let head = this.#queue[0]; head; head = this.#queue[0]) {
      if ("channel" in head) {
        const { channel, unsent } = head;
        head.unsent = "";
        await this.#release(head, unsent);
        if (channel.blocks[0] === head) {
          if (this.#queue.length === 1 || channel.blocks.length > 1 || mayHoldText(channel.pipeline)) return;
          channel.blocks = [];
        }
      } else if (head.type === "native.start" || head.type === "native.end") {
        await this.#pass({ ...head, fields: await this.#filterNative(head) });
      } else await this.#pass(head);
      this.#queue.shift();
    }
  }

  #release({ type, id }: Block, text: string): Awaitable<RunEvent | null> {
    const passed = text === "" ? null : this.#pass({ type, id, text });
    if (type === "text.delta") return passed;
    return andThen(passed, (shown) => {
      this.#shownReasoning = (this.#shownReasoning ?? "") + ((shown as DeltaEvent | null)?.text ?? "");
      return shown;
    });
  }

  async #filterNative({ type, of, fields }: NativeEvent): Promise<JsonObject> {
    const [shown, from] = [this.#shownReasoning, this.#shownBefore];
    if (of === "reply") this.#shownReasoning = undefined;
    this.#shownBefore = this.#shownReasoning?.length ?? 0;
    if (of === "reply" && type === "native.end") return filterReplyEnd(this.#core, fields, shown);
    if (of !== "reasoning" || typeof fields.thinking !== "string") return filterFields(this.#core, fields);
    // The end of signed thinking comes with the words that were signed. They have had their deltas, and go no further.
    const isRewritten = fields.thinking !== (shown ?? "").slice(from);
    return { ...(await filterFields(this.#core, fields, isRewritten)), thinking: "" };
  }
}

const tailOf = ({ earlier, last }: OpenChannel): string => (earlier + (last?.input ?? "")).slice(-MAX_SIDE);

function push(block: Block, text: string): Awaitable<string> {
  block.input += text;
  return pushText(block.channel.pipeline, text);
}

/** Shares what a channel's filters have let out among its blocks, and takes out those that are then whole. */
function share({ blocks }: OpenChannel, released: string, isAll: boolean): void {
  let text = released;
  for (let [block, next] = blocks; block; [block, next] = blocks) {
    const length = next && text !== "" ? shareOf(block, next, text) : undefined;
    const own = text.slice(0, length);
    block.output += own;
    block.unsent += own;
    text = text.slice(own.length);
    if (!next || (length === undefined && !isAll)) return;
    blocks.shift();
  }
}

/**
 * How much of `text` completes a block. Undefined if all of it is the block's and more is to come. Where a filter has
 * rewritten the very end of the block this is a guess, which can only move some characters to a neighbouring block.
 */
function shareOf({ input, output }: Block, next: Block, text: string): number | undefined {
  const anchor = output.slice(-ANCHOR);
  const at = input.startsWith(output) ? output.length - anchor.length : input.lastIndexOf(anchor);
  const held = at < 0 ? undefined : input.slice(at + anchor.length);
  if (held !== undefined && text.startsWith(held)) return held.length;
  if (held?.startsWith(text)) return undefined;
  // A filter that changes each character has none left to give.
  if (output.length === input.length) return 0;
  let length = 0;
  while (!startAlike(text.slice(length, length + ANCHOR), next.input)) length++;
  return length;
}

const startAlike = (a: string, b: string): boolean => a.startsWith(b.slice(0, a.length));
