import type { Emit } from "../decoder.ts";
import { WRAPPER_KEY } from "./schemas.ts";

// A schema that has no object at its root is sent wrapped in one. This takes the wrapper off the model's JSON as it
// streams.

const OPENING = `{"${WRAPPER_KEY}":`;

/** Takes the wrapper off the answer's text, if `text` is set, and off the arguments of calls to `tools`. */
export function unwrapping(emit: Emit, text: boolean, tools: ReadonlySet<string>): Emit {
  if (!text && tools.size === 0) return emit;
  const answer = text ? unwrapper((text) => emit({ type: "text", text })) : undefined;
  const calls: (Unwrapper | undefined)[] = [];
  return (event) => {
    if (event.type === "call") {
      const index = calls.length;
      calls.push(tools.has(event.name) ? unwrapper((text) => emit({ type: "arguments", index, text })) : undefined);
    } else if (event.type === "finish") {
      for (const open of [answer, ...calls]) open?.end();
    } else if (event.type !== "native") {
      const open = event.type === "arguments" ? calls[event.index] : event.type === "text" && answer;
      if (open) return open.push(event.text);
    }
    emit(event);
  };
}

interface Unwrapper {
  push(piece: string): void;
  end(): void;
}

/** Passes on streamed JSON without its wrapper. Text that does not open with one passes unchanged. */
function unwrapper(write: (text: string) => void): Unwrapper {
  let place: "opening" | "inside" | "plain" = "opening";
  let matched = 0;
  /** The opening so far; or, inside, a last brace and the space after it, which may be the wrapper's end. */
  let held = "";

  function inside(piece: string): void {
    const body = piece.trimEnd();
    if (body === "") {
      held += piece;
      return;
    }
    const end = body.endsWith("}") ? body.length - 1 : piece.length;
    if (held || end > 0) write(held + piece.slice(0, end));
    held = piece.slice(end);
  }

  function opening(piece: string): void {
    for (let i = 0; i < piece.length; i++) {
      if (piece[i] === OPENING[matched]) matched++;
      else if (piece.charAt(i).trim() === "") continue;
      else {
        const wrapped = matched === OPENING.length;
        const before = held;
        place = wrapped ? "inside" : "plain";
        held = "";
        if (wrapped) inside(piece.slice(i));
        else write(before + piece);
        return;
      }
    }
    held += piece;
  }

  return {
    push: (piece) => (place === "plain" ? write : place === "inside" ? inside : opening)(piece),
    end() {
      if (place === "opening" && held) write(held);
    },
  };
}
