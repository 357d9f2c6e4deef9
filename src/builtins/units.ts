import { isHighSurrogate } from "../kit.ts";

/** Stops that end a sentence by themselves: a line feed, and those of CJK, Indic, Arabic, Ethiopic and other scripts. */
const FULL_STOP = /[\n。！？｡।॥؟۔።։။។]/;
/** What ends a sentence only if a space follows: a Latin stop, or Thai or Lao, which have no stop but the space. */
const HALF_STOP = /[.!?…\u0e00-\u0eff]/;
const CLOSER = /["'”’»)\]*_]/;
const SPACE = /\s/;

interface Splitter {
  /** The units that `text` completes. */
  push(text: string): string[];
  /** What is left. */
  flush(): string;
}

/** Cuts a text into units. It decides at each character from earlier ones alone, so the deltas make no difference. */
export function createSplitter(unit: "sentence" | "block", maxHold: number): Splitter {
  let held = "";
  let blank = true;
  let afterStop = false;

  function endsSentence(character: string): boolean {
    const space = SPACE.test(character);
    const ends = !blank && (FULL_STOP.test(character) || (space && afterStop));
    afterStop = HALF_STOP.test(character) || (afterStop && CLOSER.test(character));
    blank &&= space;
    return ends;
  }

  return {
    push(text) {
      const units: string[] = [];
      let from = 0;
      for (let i = 0; i < text.length; i++) {
        const length = held.length + i + 1 - from;
        const full = length > maxHold || (length === maxHold && !isHighSurrogate(text.charCodeAt(i)));
        if ((unit === "sentence" && endsSentence(text.charAt(i))) || full) {
          units.push(held + text.slice(from, i + 1));
          held = "";
          blank = true;
          from = i + 1;
        }
      }
      held += text.slice(from);
      return units;
    },
    flush() {
      const rest = held;
      held = "";
      return rest;
    },
  };
}
