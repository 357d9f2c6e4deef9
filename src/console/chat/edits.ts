import { useEffect, useState } from "preact/hooks";
import type { Run } from "../../schema/runs.ts";
import { isOpen } from "../format.ts";
import { useStored } from "../person.ts";
import type { DraftState, Sender } from "./sender.ts";

interface Edits {
  /** The text in each open editor, by run. */
  texts: Record<string, string>;
  /** Undefined closes the editor. */
  change(runId: string, text: string | undefined): void;
  /** Whether the turn at this index is about to be replaced. */
  isHidden(index: number): boolean;
  /** What became of an edit that did not end as its writer meant. */
  notice: string | undefined;
}

/**
 * The turns that are being edited or replaced. An edit is kept until it has replaced its turn. If anything else removes
 * that turn, the text moves to the message box. `last` is the latest state of the last of `runs`.
 */
export function useEdits(
  threadId: string,
  runs: readonly Run[],
  last: Run | undefined,
  { sending, sent }: Sender,
  { putBack }: DraftState,
): Edits {
  const stored = useStored<Record<string, string>>(`edits ${threadId}`, {});
  const texts = stored.get();
  const [wasMoved, setWasMoved] = useState(false);

  function change(runId: string, text: string | undefined): void {
    const { [runId]: _, ...others } = stored.get();
    stored.set(text === undefined ? others : { ...others, [runId]: text });
  }

  useEffect(() => {
    if (sending) return setWasMoved(false);
    for (const [runId, text] of Object.entries(stored.get())) {
      if (runs.some(({ id }) => id === runId)) continue;
      change(runId, undefined);
      if (runs.some((run) => sent(run)?.replace === runId)) continue;
      putBack({ text, files: [] });
      setWasMoved(true);
    }
  }, [runs, sending]);

  // A run rewinds the thread only once its input is stored. If it ends with no items, the turns are there to stay.
  const target = sending ? sending.request.replace : last && sent(last)?.replace;
  const from = runs.findIndex(({ id }) => id === target);
  const wasRefused = from >= 0 && !sending && last !== undefined && !isOpen(last) && last.items.length === 0;
  const to = sending ? runs.length : runs.length - 1;

  function notice(): string | undefined {
    if (wasMoved) return "The turn that you were editing is gone. Your text is in the message box.";
    if (!wasRefused) return undefined;
    return `Nothing was replaced.${target && target in texts ? " Your edit is still open above." : ""}`;
  }

  return { texts, change, isHidden: (i) => from >= 0 && !wasRefused && i >= from && i < to, notice: notice() };
}
