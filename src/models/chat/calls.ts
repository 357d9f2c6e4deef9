import { asFields, asText, type Emit, type Fields } from "../decoder.ts";

interface Call {
  name: string;
  /** Its number in the step, from when it is announced. */
  number?: number;
  /** Arguments that came before the name. */
  early: string;
  /** The last piece of its arguments that was not blank. */
  tail: string;
  /** Its name came again with no id: a mere repeat, or the start of another call to the same tool. */
  namedAgain?: boolean;
  extra?: unknown;
}

export interface CallReader {
  read(piece: Fields): void;
  /** Announces any call that never got a name, and gives each call's `extra_content`, or null. */
  end(): unknown[];
}

/** Sorts `tool_calls` pieces into calls. Servers disagree on which of index, id and name they send, and how often. */
export function callReader(emit: Emit): CallReader {
  const announced: Call[] = [];
  const unnamed = new Set<Call>();
  const byId = new Map<string, Call>();
  /** By the provider's `index`, which may be absent, or the same for every call. */
  const bySlot = new Map<unknown, Call>();
  let latest: Call | undefined;

  /** The call that a piece continues, if it does not open one. */
  function continued(slot: unknown, id: string, name: string, text: string): Call | undefined {
    const current = slot === undefined ? latest : bySlot.get(slot);
    if (id) {
      const known = byId.get(`${slot} ${id}`) ?? (slot === undefined || !name ? byId.get(id) : undefined);
      // Some servers make up an id for every piece.
      return known ?? (!name && text && current?.name && !opensAnother(current, text) ? current : undefined);
    }
    if (!current?.name) return current;
    if (name && name !== current.name) return undefined;
    if (name) current.namedAgain = true;
    return current.namedAgain && opensAnother(current, text) ? open(current.name) : current;
  }

  function open(name = ""): Call {
    const call = { name, early: "", tail: "" };
    unnamed.add(call);
    return call;
  }

  function announce(call: Call): void {
    unnamed.delete(call);
    call.number = announced.push(call) - 1;
    emit({ type: "call", name: call.name });
    if (call.early) emit({ type: "arguments", index: call.number, text: call.early });
  }

  return {
    read(piece) {
      const { name: rawName, arguments: input } = asFields(piece.function);
      const slot = typeof piece.index === "number" ? piece.index : undefined;
      const id = asText(piece.id).trim();
      const name = asText(rawName).trim();
      const text = typeof input === "string" ? input : input == null ? "" : JSON.stringify(input);
      if (!id && !name && !text && !piece.extra_content) return;

      const call = continued(slot, id, name, text) ?? open();
      latest = call;
      bySlot.set(slot ?? 0, call);
      if (id) byId.set(id, call).set(`${slot} ${id}`, call);
      call.name ||= name;
      call.tail = text.trimEnd() || call.tail;
      call.extra ??= piece.extra_content;
      if (call.number === undefined) {
        call.early += text;
        if (call.name) announce(call);
      } else if (text) emit({ type: "arguments", index: call.number, text });
    },
    end() {
      for (const call of unnamed) announce(call);
      return announced.map((call) => call.extra ?? null);
    },
  };
}

function opensAnother(call: Call, text: string): boolean {
  return call.tail.endsWith("}") && text.trimStart().startsWith("{");
}
