import type { Restorer } from "../masker.ts";

const UNICODE_ESCAPE_LENGTH = 6;

/** The values of one request by their placeholders. */
export class Originals {
  readonly #values = new Map<string, string>();
  #sorted: string[] | undefined;

  get isEmpty(): boolean {
    return this.#values.size === 0;
  }

  set(placeholder: string, value: string): void {
    this.#values.set(placeholder, value);
  }

  get(placeholder: string): string | undefined {
    return this.#values.get(placeholder);
  }

  /** Whether a placeholder begins with `text`. */
  hasPrefix(text: string): boolean {
    this.#sorted ??= [...this.#values.keys()].sort();
    let low = 0;
    for (let high = this.#sorted.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if ((this.#sorted[middle] as string) < text) low = middle + 1;
      else high = middle;
    }
    return this.#sorted[low]?.startsWith(text) ?? false;
  }
}

/**
 * Replaces placeholders in a stream. In JSON a value is escaped, and a placeholder may be too: servers written in Go
 * send `<` as `\u003c`.
 */
export function createRestorer(originals: Originals, form: "text" | "json"): Restorer {
  const json = form === "json";
  const opener = json ? /[<\\]/g : /</g;
  let held = "";

  /** How long the character at `at` is as written. It may reach past the end of the text. */
  function widthAt(text: string, at: number): number {
    if (!json || text[at] !== "\\") return 1;
    return text[at + 1] === "u" ? UNICODE_ESCAPE_LENGTH : 2;
  }

  /** The placeholder that begins at `start`; or null if none does, or undefined if more text is needed to tell. */
  function read(text: string, start: number): { value: string; end: number } | null | undefined {
    let seen = "";
    for (let at = start; ; ) {
      const end = at + widthAt(text, at);
      if (end > text.length) return undefined;
      seen += end - at === UNICODE_ESCAPE_LENGTH ? unescapeUnit(text.slice(at + 2, end)) : text[at];
      const value = originals.get(seen);
      if (value !== undefined) return { value, end };
      if (!originals.hasPrefix(seen)) return null;
      at = end;
    }
  }

  return {
    push(delta) {
      const text = held + delta;
      let output = "";
      let from = 0;
      let to = text.length;
      for (opener.lastIndex = 0; opener.test(text); ) {
        const start = opener.lastIndex - 1;
        const found = read(text, start);
        if (found === undefined) {
          to = start;
          break;
        }
        if (found) {
          output += text.slice(from, start) + (json ? JSON.stringify(found.value).slice(1, -1) : found.value);
          from = found.end;
        }
        opener.lastIndex = found ? found.end : start + widthAt(text, start);
      }
      held = text.slice(to);
      return output + text.slice(from, to);
    },
    flush() {
      const rest = held;
      held = "";
      return rest;
    },
  };
}

function unescapeUnit(hex: string): string {
  return String.fromCharCode(Number(`0x${hex}`));
}
