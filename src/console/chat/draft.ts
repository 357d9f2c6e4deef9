import { useState } from "preact/hooks";
import { recall, remember } from "../storage.ts";

export interface Draft {
  text: string;
  files: File[];
  /** A JSON Schema for the answer, as typed. Undefined while its box is closed. */
  schema?: string;
}

export interface Drafting {
  draft: Draft;
  change(change: Partial<Draft>): void;
  /** Empties the box while `deliver` works. The draft is kept until that succeeds, and put back if it does not. */
  send(deliver: () => Promise<boolean>): Promise<void>;
}

/** A thread's draft outlasts leaving the chat. All but its files also outlast a reload. */
export function useDraft(threadId: string): Drafting {
  const name = `draft ${threadId}`;
  const kept = () => recall<Draft>(name) ?? { text: "", files: [] };
  const [draft, show] = useState(kept);

  function keep(next: Draft): void {
    remember(name, next, next.text || next.schema ? { ...next, files: [] } : null);
    show(next);
  }

  async function send(deliver: () => Promise<boolean>): Promise<void> {
    const empty = { ...draft, text: "", files: [] };
    keep(draft);
    show(empty);
    const taken = await deliver();
    const newer = kept();
    if (newer === draft) keep(taken ? empty : draft);
    else if (!taken) keep({ ...newer, text: `${draft.text}\n${newer.text}`, files: [...draft.files, ...newer.files] });
  }

  return { draft, change: (change) => keep({ ...draft, ...change }), send };
}
