import type { Original, Originals } from "./originals.ts";

/** Holds back only what could still become a placeholder. */
export interface Restorer {
  push(text: string): string;
  flush(): string;
}

const UNICODE_ESCAPE_LENGTH = 6;

/**
 * Replaces placeholders in a stream. In JSON a value is escaped, and a placeholder may be too: servers written in Go
 * send `<` as `\u003c`.
 */
export function createRestorer(originals: Originals, form: "text" | "json"): Restorer {
  const json = form === "json";
  const opener = json ? /[<\\]/g : /</g;
  /** A quote in what the model says. In JSON a bare one is only the edge of a string. */
  const quote = json ? '\\"' : '"';
  let held = "";
  /** The last characters before `held`. */
  let behind = "";

  /** A value that came from JSON text keeps its escapes only where the model has put it in quotes again. */
  function spell({ value, decoded }: Original, before: string): string {
    const text = decoded === undefined || before.endsWith(quote) ? value : decoded;
    return json ? JSON.stringify(text).slice(1, -1) : text;
  }

  /** How long the character at `at` is as written. It may reach past the end of the text. */
  function widthAt(text: string, at: number): number {
    if (!json || text[at] !== "\\") return 1;
    return text[at + 1] === "u" ? UNICODE_ESCAPE_LENGTH : 2;
  }

  /** The placeholder that begins at `start`; or null if none does, or undefined if more text is needed to tell. */
  function read(text: string, start: number): { original: Original; end: number } | null | undefined {
    let seen = "";
    for (let at = start; ; ) {
      const end = at + widthAt(text, at);
      if (end > text.length) return undefined;
      seen += end - at === UNICODE_ESCAPE_LENGTH ? unescapeUnit(text.slice(at + 2, end)) : text[at];
      const original = originals.get(seen);
      if (original) return { original, end };
      if (!originals.hasPrefix(seen)) return null;
      at = end;
    }
  }

  const lastTwo = (text: string, end: number) => (behind + text.slice(Math.max(end - 2, 0), end)).slice(-2);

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
          output += text.slice(from, start) + spell(found.original, lastTwo(text, start));
          from = found.end;
        }
        opener.lastIndex = found ? found.end : start + widthAt(text, start);
      }
      behind = lastTwo(text, to);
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
