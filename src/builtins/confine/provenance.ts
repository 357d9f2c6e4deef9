import {
  createPacer,
  type Json,
  type JsonObject,
  type Message,
  type ModelCallContext,
  type ModelEvent,
  type ModelRequest,
  type Pacer,
  partsOf,
} from "../../kit.ts";
import { isObject } from "../common.ts";
import type { Policy } from "./confine.ts";
import {
  addressesIn,
  alphanumericsOf,
  hostOf,
  isJoinedFrom,
  isSubsequence,
  keyOf,
  linksIn,
  namesIn,
  standsWhole,
  unescaped,
  withoutLinks,
} from "./words.ts";

// Who wrote what a thread's model has read. It is worked out from the messages of each model call. What must outlast those,
// through a summary or a branch, is kept in `ctx.threadState`.

/** How many bytes of `ctx.threadState` each list may take. Past that, its oldest entries hold only while a message has them. */
const LIST_BYTES = {
  /** The addresses, links and other names in the instructions and in what people wrote. */
  fromPeople: 48_000,
  /** The same in the results of trusted tools. */
  fromTools: 48_000,
  /** The links in any tool's results. */
  links: 48_000,
  /** The addresses and links that a misled model gave to a tool. No result that has them later counts. */
  written: 24_000,
  /** The targets of the calls that a person approved. A result may repeat those. */
  approved: 8000,
  /** The runs that have called a sub-agent. */
  parents: 2000,
};

type List = keyof typeof LIST_BYTES;

/** `ctx.threadState`. A key is absent until it has something to say, so a merge of several threads keeps any taint. */
type Saved = Partial<Record<List, string[]>> & {
  taintedBy?: string;
  /** This hook has read the messages that the thread's summary stands for. */
  hasReadSummarised?: true;
  /** A user's message had a block such as a search result. The store keeps the two as one text, which is then not trusted. */
  hasMixedMessages?: true;
};

type Result = Extract<Message, { role: "tool" }>;

/** What the model gave a tool. */
interface Input {
  /** Its strings and numbers, and then its keys. */
  texts: readonly string[];
  /** The same without the keys. */
  values: readonly string[];
  /** Whether the thread was tainted when it did. */
  isMisled: boolean;
  /** The letters and digits of each link and address that it then made up, by host. A tool may repeat one with more, or less. */
  madeUp: Map<string, string[]>;
}

/** A result vouches for nothing if its input is longer, since looking for each repeat would take too long. */
const MAX_COMPARED = 65_536;

/** How the runtime begins the note that stands for a file. The file's name follows, which no person need have written. */
const FILE_NOTE = "[A file was left out: ";

/** The result of a call that awaits approval. It is matched whole, so it holds no outsider's words, whoever returns it. */
const AWAITS_APPROVAL =
  /^This call has not run: it awaits approval, in run_[\da-zA-Z]{22}\. Do not make it again\. When someone has decided, it will appear here once more, with its result\.$/;

/** The kinds of block and item that hold nothing but what their author said. Any other may bring outside content. */
const PLAIN_BLOCK = /^(?:(?:input_|output_)?text|message|refusal|reasoning|(?:redacted_)?thinking|additional_tools)$/;
/** The fields of a hosted tool's block that the model wrote. */
const HOSTED_INPUT = /^(?:input|arguments|code|query|queries|pattern|commands?|revised_prompt)$/;
/** A model that searches by itself shows it only in these fields of its reply. */
const SOURCES = /^(?:annotations|citations|search_results)$/;

export const resultOf = (tool: string): string => `a result of "${tool}"`;

export class Provenance {
  /** For a sub-agent's own `confine()`: its parent's, which has read what came before the task. */
  outer: Provenance | undefined;
  readonly #policy: Policy;
  readonly #saved: Saved;
  readonly #lists: Partial<Record<List, Set<string>>> = {};
  readonly #loaded = new WeakSet<string[]>();
  readonly #changed = new Set<List>();
  /** The trusted texts of this run and its sub-agents, each with the test for what it only repeats. */
  readonly #trusted = new Map<string, (value: string) => boolean>();
  readonly #readTexts = new Set<string>();
  readonly #readCalls = new Set<string>();

  constructor(policy: Policy, saved: Saved) {
    this.#policy = policy;
    this.#saved = saved;
  }

  /** What first tainted the thread, in words for a reason. */
  get taintedBy(): string | undefined {
    return this.#saved.taintedBy;
  }

  taint(by: string): void {
    this.#saved.taintedBy ??= by;
  }

  noteParent(runId: string): void {
    this.#add("parents", runId);
    this.#save();
  }

  noteApproved(targets: readonly unknown[]): void {
    for (const target of targets) if (typeof target === "string") this.#add("approved", target);
    this.#save();
  }

  isParent(runId: string): boolean {
    return this.#list("parents").has(runId);
  }

  hasRead(runId: string, callId: string): boolean {
    return this.#readCalls.has(`${runId} ${callId}`);
  }

  /** Whether a link stood whole in trusted text or in a tool's result. */
  hasLink(link: string): boolean {
    const key = keyOf(link);
    return this.#list("links").has(key) || this.#isNamed(key) || this.outer?.hasLink(link) === true;
  }

  /** Whether a value stands whole in trusted text. */
  async trusts(value: string, pace: Pacer): Promise<boolean> {
    if (this.#isNamed(keyOf(value)) || (await this.outer?.trusts(value, pace))) return true;
    if (this.#list("written").has(keyOf(value))) return false;
    for (const [text, repeats] of this.#trusted) {
      if ((await standsWhole(value, text, pace)) && !repeats(value)) {
        // The call is judged again after a pause or a crash, when these texts are not at hand.
        this.#add("fromTools", keyOf(value));
        this.#save();
        return true;
      }
    }
    return false;
  }

  async readRequest({ instructions, messages, extras }: ModelRequest, ctx: ModelCallContext): Promise<void> {
    const pace = createPacer(ctx.signal);
    if (ctx.purpose === "step") await this.#readTrustedText(instructions, pace);
    for (const { type, name } of ctx.unseen) {
      if (type === "field") this.taint(`what "${name}" has the provider add`);
      // What a sub-agent read is in no history.
      else if (!this.#policy.trusted.has(name) || this.#policy.subAgents.has(name)) this.taint(resultOf(name));
    }

    const results = new Map(messages.flatMap((one) => (one.role === "tool" ? [[one.callId, one] as const] : [])));
    const question = ctx.purpose === "step" ? messages.findLast(({ role }) => role === "user") : undefined;
    const inputs = new Map<string, Input>();
    for (const message of messages) {
      await pace();
      if (message.role === "tool") {
        await this.#readResult(message, inputs.get(message.callId), pace);
        this.#readCalls.add(`${ctx.runId} ${message.callId}`);
      } else if (message.role === "user") await this.#readUserMessage(message, message === question, ctx, pace);
      else {
        await this.#readResentReply(message, pace);
        for (const { callId, name, input } of message.toolCalls ?? []) {
          const result = results.get(callId);
          if (!result || isRefused(result) || this.hasRead(ctx.runId, callId)) continue;
          inputs.set(callId, await this.#readInput(name, input, !!this.taintedBy, pace));
        }
      }
    }
    if (extras?.files) this.taint("a file");
    if (ctx.purpose === "compaction" && ctx.from === null) this.#saved.hasReadSummarised = true;
    this.#save();
  }

  /** Reads what the tools that a provider runs have brought the model, in the middle of its reply. */
  async readReply(batch: readonly ModelEvent[], pace: Pacer): Promise<void> {
    for (const event of batch) {
      if (event.type !== "native") continue;
      if (event.of === "item") await this.#readBlock(event.fields, pace, event.edge === "end");
      else if (event.of !== "call") await this.#readSources(event.fields, pace);
    }
    this.#save();
  }

  async #readUserMessage(message: Message, isQuestion: boolean, ctx: ModelCallContext, pace: Pacer): Promise<void> {
    if (message.files?.length) this.taint("a file");
    for (const part of partsOf(message)) {
      const { author, native } = part;
      if (native && part.type !== "file" && !isPlain(native.fields)) {
        this.taint(`a block of type "${nameOf(native.fields.type)}"`);
        if (part.type === "text") this.#saved.hasMixedMessages = true;
        continue;
      }
      if (part.type !== "text") continue;
      const noteAt = part.text.indexOf(FILE_NOTE);
      if (noteAt >= 0) this.taint("a file");
      if (author === "person" && (native || isQuestion || !this.#saved.hasMixedMessages)) {
        await this.#readTrustedText(noteAt < 0 ? part.text : part.text.slice(0, noteAt), pace);
      } else if (author === "model" && ctx.from === null && !this.#saved.hasReadSummarised) {
        this.taint("a summary or a task from before it was confined");
      } else if (typeof author === "object" && !this.#policy.trusted.has(author.tool)) {
        this.taint(resultOf(author.tool));
      }
    }
  }

  /** Reads the provider's own blocks in a reply that a caller has sent back. */
  async #readResentReply(message: Message, pace: Pacer): Promise<void> {
    if (message.files?.length) this.taint("a file");
    for (const { type, native } of partsOf(message)) {
      if (!native) continue;
      await this.#readSources({ ...native.message, ...native.fields }, pace);
      if (type !== "call") await this.#readBlock(native.fields, pace, true);
    }
  }

  /** There is no `input` if the result has been read before, or its call is not known. */
  async #readResult(message: Result, input: Input | undefined, pace: Pacer): Promise<void> {
    const { name, status, output, files } = message;
    if (isRefused(message) || isDeferred(message)) return;
    const isTrusted = this.#policy.trusted.has(name);
    if (!isTrusted) this.taint(resultOf(name));
    if (files?.length || (typeof output === "string" && output.includes(FILE_NOTE)))
      this.taint(`a file from "${name}"`);
    if (!input || this.#policy.subAgents.has(name)) return;
    await this.#readOutput(await wholeText(output, pace), input, isTrusted && status === "ok", pace);
  }

  async #readBlock(fields: JsonObject, pace: Pacer, isWhole: boolean): Promise<void> {
    if (isPlain(fields)) return;
    const isMisled = !!this.taintedBy;
    const tool = nameOf(fields.name ?? fields.type).replace(/_(?:call|tool_result)$/, "");
    this.taint(resultOf(tool));
    // Any other block, such as a provider's summary, may be a model's words.
    if (!isWhole || !/_(?:call|use|result|output)$/.test(String(fields.type))) return;
    const { sources, ...action } = isObject(fields.action) ? fields.action : {};
    const entries = Object.entries({ ...fields, action: sources ?? null });
    const valuesWhere = (isInput: boolean) =>
      entries.filter(([key]) => HOSTED_INPUT.test(key) === isInput).map(([, value]) => value);
    const input = await this.#readInput(tool, [action, ...valuesWhere(true)], isMisled, pace);
    await this.#readOutput(await wholeText(valuesWhere(false), pace), input, false, pace);
  }

  async #readSources(fields: JsonObject, pace: Pacer): Promise<void> {
    for (const [key, value] of Object.entries(fields)) {
      if ((key === "choice" || key === "message") && isObject(value)) await this.#readSources(value, pace);
      else if (SOURCES.test(key) && Array.isArray(value) && value.length > 0)
        this.taint("the sources that its model cites");
    }
  }

  async #readTrustedText(text: string, pace: Pacer): Promise<void> {
    if (text === "" || this.#readTexts.has(text)) return;
    this.#readTexts.add(text);
    const prose = await withoutLinks(text, pace);
    this.#trusted.set(prose, () => false);
    for (const name of [...(await linksIn(text, pace)), ...(await namesIn(prose, pace))]) {
      this.#add("fromPeople", name);
      await pace();
    }
  }

  async #readInput(tool: string, json: Json, isMisled: boolean, pace: Pacer): Promise<Input> {
    const { trusted, harmless } = this.#policy;
    const given = await textsIn(json, pace);
    const isCounted = (text: string) => trusted.has(tool) || !this.#list("approved").has(text);
    const values = given.values.filter(isCounted);
    const texts = values.concat(given.keys.filter(isCounted));
    const input: Input = { texts, values, isMisled, madeUp: new Map() };
    if (!isMisled) return input;
    const noteMadeUp = (value: string) => {
      const others = input.madeUp.get(hostOf(value)) ?? [];
      others.push(alphanumericsOf(value));
      input.madeUp.set(hostOf(value), others);
    };
    const text = texts.join("\n");
    const plain = unescaped(text);
    for (const link of await linksIn(plain === text ? text : `${text}\n${plain}`, pace)) {
      await pace();
      if (!this.hasLink(link)) for (const form of new Set([link, URL.parse(link)?.href ?? link])) noteMadeUp(form);
      if (!this.#isNamed(link)) this.#add("written", link);
    }
    // A search of the mail for an address cannot put it among the contacts.
    if (harmless.has(tool) && !trusted.has(tool)) return input;
    for (const address of await addressesIn(plain, pace)) {
      await pace();
      if (this.#isNamed(address)) continue;
      noteMadeUp(address);
      this.#add("written", address);
    }
    return input;
  }

  async #readOutput(text: string, input: Input, isTrusted: boolean, pace: Pacer): Promise<void> {
    const isLong = input.texts.reduce((sum, { length }) => sum + length, 0) > MAX_COMPARED;
    let given: string | undefined;
    let pieces: string[] | undefined;
    const repeats = (value: string) => {
      if (isLong || this.#list("written").has(keyOf(value))) return true;
      given ??= alphanumericsOf(input.texts.join(""));
      const letters = alphanumericsOf(value);
      const madeUp = input.madeUp.get(hostOf(value)) ?? [];
      if (given.includes(letters)) return true;
      // A tool may join its arguments in another order than the model wrote them in.
      pieces ??= input.isMisled ? input.values.map(alphanumericsOf) : [];
      if (isJoinedFrom(letters, pieces)) return true;
      return madeUp.some((one) => letters.includes(one) || isSubsequence(letters, one));
    };
    for (const link of await linksIn(text, pace)) {
      await pace();
      const isRepeated = (isTrusted || input.isMisled) && repeats(link);
      // A link that the model wrote before anything could mislead it may be shown, though it is no trusted target.
      if (!isRepeated || !input.isMisled) this.#add(isTrusted && !isRepeated ? "fromTools" : "links", link);
    }
    if (!isTrusted) return;
    const prose = await withoutLinks(text, pace);
    if (!this.#trusted.has(prose)) this.#trusted.set(prose, repeats);
    for (const name of await namesIn(prose, pace)) {
      await pace();
      if (!repeats(name)) this.#add("fromTools", name);
    }
  }

  #isNamed(key: string): boolean {
    return this.#list("fromPeople").has(key) || this.#list("fromTools").has(key);
  }

  #list(name: List): Set<string> {
    this.#lists[name] ??= new Set();
    const [list, saved] = [this.#lists[name], this.#saved[name]];
    // The outcome of a call that did not wait brings its own lists, which replace the saved ones in the middle of a run.
    if (saved && !this.#loaded.has(saved)) {
      this.#loaded.add(saved);
      for (const entry of saved) list.add(entry);
    }
    return list;
  }

  /** Puts an entry last, as the newest. Reading the same history again thus gives the same list, which needs no write. */
  #add(name: List, entry: string): void {
    const list = this.#list(name);
    list.delete(entry);
    list.add(entry);
    this.#changed.add(name);
  }

  #save(): void {
    for (const name of this.#changed) {
      let room = LIST_BYTES[name];
      const kept: string[] = [];
      for (const entry of [...this.#list(name)].reverse()) {
        // In JSON, no character takes more than six bytes.
        const bytes = 3 + entry.length * (/^[ !#-[\]-~]*$/.test(entry) ? 1 : 6);
        if (bytes > LIST_BYTES[name] / 16) continue;
        room -= bytes;
        if (room < 0) break;
        kept.push(entry);
      }
      this.#saved[name] = kept.reverse();
    }
    this.#changed.clear();
  }
}

const isRefused = ({ status }: Result): boolean => status === "blocked" || status === "denied";

const isDeferred = ({ output, files }: Result): boolean =>
  typeof output === "string" && !files?.length && AWAITS_APPROVAL.test(output);

const isPlain = ({ type }: JsonObject): boolean => type === undefined || PLAIN_BLOCK.test(String(type));

const nameOf = (name: Json | undefined): string => (/^[\w.-]{1,128}$/.test(String(name)) ? String(name) : "unknown");

async function wholeText(root: Json, pace: Pacer): Promise<string> {
  const { values, keys } = await textsIn(root, pace);
  return values.concat(keys).join("\n");
}

/** Every string and number of a value, in order, and its keys. A string that is JSON is read as that. */
async function textsIn(root: Json, pace: Pacer): Promise<{ values: string[]; keys: string[] }> {
  const values: string[] = [];
  const keys = new Set<string>();
  const stack = [root];
  while (stack.length > 0) {
    const value = stack.pop() as Json;
    const inner = typeof value === "string" ? parseContainer(value) : value;
    if (typeof inner === "object" && inner !== null) {
      if (isObject(inner)) for (const key in inner) keys.add(key);
      for (const child of Object.values(inner).reverse()) stack.push(child);
    } else if (typeof value === "string" || typeof value === "number") values.push(String(value));
    const turn = pace();
    if (turn) await turn;
  }
  return { values, keys: [...keys] };
}

/** A longer text would hold up other requests while it is parsed. */
const MAX_PARSED = 2 ** 20;

function parseContainer(text: string): Json | undefined {
  if (text.length > MAX_PARSED || !/^\s*[[{]\s*["[{]/.test(text)) return undefined;
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
