import { bytesToHex } from "@noble/hashes/utils.js";
import { escapeJson } from "../spellings.ts";
import { firstWithPrefix } from "./known-values.ts";
import type { Sign } from "./memory.ts";

const TAG_BYTES = 3;
const MAX_NAME_LENGTH = 48;
const SHAPE = /^<[A-Z\d_]+_(?:[\da-f]{6}){1,2}>$/;

/** One value, and what stands in for it. */
export interface Substitute {
  readonly rule: string;
  readonly value: string;
  readonly placeholder: string;
}

/** Gives a value its placeholder, the same each time. Two values never share one. */
export function createSubstitutes(sign: Sign): (rule: string, value: string) => Substitute {
  const byValue = new Map<string, Substitute>();
  const taken = new Set<string>();
  return (rule, value) => {
    let substitute = byValue.get(value);
    if (substitute) return substitute;
    const digest = sign(value);
    const name = capitals(rule);
    // Among a few thousand values two short tags are likely to collide. The later value then gets a longer one.
    for (let bytes = TAG_BYTES; !substitute; bytes += TAG_BYTES) {
      const placeholder = `<${name}_${bytesToHex(digest.subarray(0, bytes))}>`;
      if (!taken.has(placeholder)) substitute = { rule, value, placeholder };
    }
    taken.add(substitute.placeholder);
    byValue.set(value, substitute);
    return substitute;
  };
}

/** A tool outside `restoreFor` leaves placeholders in the history, where a label could make one pass for a secret. */
export function looksLikePlaceholder(text: string): boolean {
  return SHAPE.test(text);
}

/** The index of `values[2]` is left out, so that a placeholder does not change with the order of a list. */
function capitals(rule: string): string {
  const words = rule
    .replace(/\[\d+\]$/, "")
    .toUpperCase()
    .match(/[A-Z\d]+/g);
  return words?.join("_").slice(0, MAX_NAME_LENGTH) ?? "VALUE";
}

/** A way in which a model may escape the brackets of a placeholder. The value is then escaped in the same way. */
export type Escaping = "html" | "url" | "markdown" | "json";

const HTML_ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;" };
/** Only what could begin markup. An underscore inside a word cannot. */
const MARKUP = /[\\`*[\]<>~|]|&(?=#?\w+;)|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/gu;

export const ESCAPE: Record<Escaping, (value: string) => string> = {
  html: (value) => value.replace(/[&<>"']/g, (character) => HTML_ENTITIES[character] as string),
  url: (value) => encodeURIComponent(value.toWellFormed()),
  markdown: (value) => value.replace(MARKUP, "\\$&"),
  json: (value) => escapeJson(value).replace(/[<>&]/g, (character) => `\\u00${character.charCodeAt(0).toString(16)}`),
};

type Bracket = readonly [spelling: string, escaping?: Escaping];

function brackets(character: string, entity: string): Bracket[] {
  const [decimal, hex] = [character.charCodeAt(0), character.charCodeAt(0).toString(16)];
  const entities = [entity, `#${decimal}`, `#0${decimal}`, `#x${hex}`, `#x00${hex}`];
  return [
    [character],
    ...entities.map((name): Bracket => [`&${name};`, "html"]),
    [`%${hex}`, "url"],
    [`\\${character}`, "markdown"],
    [`\\u00${hex}`, "json"],
  ];
}

const OPENING = brackets("<", "lt");
const CLOSING = brackets(">", "gt");

/** The text ended before it could be told whether a placeholder stands there. */
export const UNDECIDED = "undecided";

/** A placeholder as the model wrote it. */
export interface Spelled<T> {
  readonly meaning: T;
  readonly length: number;
  readonly escaping: Escaping | undefined;
}

/** The placeholders of one request, each with what it means, and a reader for every way of spelling them. */
export class Placeholders<T> {
  /** By name and tag, in small letters. */
  readonly #meanings = new Map<string, T>();
  #sorted: string[] | undefined;

  get size(): number {
    return this.#meanings.size;
  }

  get(placeholder: string): T | undefined {
    return this.#meanings.get(placeholder.slice(1, -1).toLowerCase());
  }

  /** All must be set before any is read. */
  set(placeholder: string, meaning: T): void {
    this.#meanings.set(placeholder.slice(1, -1).toLowerCase(), meaning);
  }

  /** Matches the first character of whatever may be a placeholder, and of little else. */
  starts(): RegExp {
    const pairs = new Set(Array.from(this.#meanings.keys(), (name) => `${name[0]}(?![^${name[1]}\\\\])`));
    return new RegExp(["[<&%\\\\]", ...pairs].join("|"), "gi");
  }

  /** Reads the placeholder that `written` begins with, if any. `isOpen` says that more text may follow. */
  read(written: string, isOpen: boolean): Spelled<T> | typeof UNDECIDED | undefined {
    const text = written.toLowerCase();
    const opening = bracketAt(OPENING, text, isOpen);
    if (opening === UNDECIDED) return UNDECIDED;

    let at = opening?.[0].length ?? 0;
    let name = "";
    let meaning: T | undefined;
    let underscores: Escaping | undefined;
    while (!meaning) {
      const rest = text.slice(at);
      // A tag is taken whole, so one that runs on into more letters or digits is no placeholder's.
      const [word = ""] = (name === "" ? /^[a-z\d]+/ : /^\\?_[a-z\d]*/).exec(rest) ?? [];
      if (word === "") {
        const mayGoOn = name === "" ? rest === "" : rest === "\\" && this.#hasPrefix(`${name}_`);
        return isOpen && mayGoOn ? UNDECIDED : undefined;
      }
      if (word.startsWith("\\")) underscores = "markdown";
      name += word.replace("\\", "");
      at += word.length;
      if (!this.#hasPrefix(name)) return undefined;
      if (isOpen && at === text.length) return UNDECIDED;
      meaning = this.#meanings.get(name);
    }
    if (!opening) return { meaning, length: at, escaping: underscores };

    const closing = bracketAt(CLOSING, text.slice(at), isOpen);
    if (closing === undefined || closing === UNDECIDED) return closing;
    // In `C:\Users\<NAME_3f9a1c>` the backslash is the path's, and escapes nothing.
    if (opening[1] === "markdown" && !closing[1] && !underscores) return undefined;
    return { meaning, length: at + closing[0].length, escaping: opening[1] ?? closing[1] ?? underscores };
  }

  #hasPrefix(text: string): boolean {
    this.#sorted ??= [...this.#meanings.keys()].sort();
    return firstWithPrefix(this.#sorted, text) !== undefined;
  }
}

function bracketAt(all: readonly Bracket[], text: string, isOpen: boolean): Bracket | typeof UNDECIDED | undefined {
  const found = all.find(([spelling]) => text.startsWith(spelling));
  return found ?? (isOpen && all.some(([spelling]) => spelling.startsWith(text)) ? UNDECIDED : undefined);
}
