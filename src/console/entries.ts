import type { Frame } from "../schema/events.ts";
import { isJoinedItem } from "../schema/ids.ts";
import type { Json } from "../schema/json.ts";
import type { Item } from "../schema/runs.ts";
import type { ToolStatus } from "../schema/terms.ts";

export interface ToolEntry {
  kind: "tool";
  name: string;
  input?: Json;
  status?: ToolStatus;
  output?: Json;
  editedInput?: Json;
  pendingRunId?: string;
  outcomeOf?: string;
  /** A later step has begun, so the call has ended even if no result was published. */
  over?: boolean;
}

export type ReplyEntry =
  | { kind: "text" | "reasoning" | "notice"; text: string }
  | { kind: "custom"; name: string; data: Json }
  | { kind: "joined"; message: MessageItem }
  | ToolEntry;

/** What the agent did, in order, by block or call id. It is changed in place, so a delta costs one append. */
export type ReplyEntries = Map<string, ReplyEntry>;

let keys = 0;

/** For an entry that has no id of its own. */
const newKey = () => `#${keys++}`;

export function addFrame(entries: ReplyEntries, frame: Frame): void {
  switch (frame.type) {
    case "text.delta":
    case "reasoning.delta": {
      const entry = entries.get(frame.id);
      if (entry && "text" in entry) entry.text += frame.text;
      else entries.set(frame.id, { kind: frame.type === "text.delta" ? "text" : "reasoning", text: frame.text });
      break;
    }
    case "tool.start":
    case "tool.call":
    case "tool.result":
      addTool(entries, frame);
      break;
    case "input.joined":
      for (const item of frame.items) addItem(entries, item);
      break;
    case "step.start":
      for (const entry of entries.values()) if (entry.kind === "tool") entry.over = true;
      break;
    case "run.resumed": {
      for (const id of frame.discarded) entries.delete(id);
      for (const [callId, entry] of entries) {
        const wasCut = entry.kind === "tool" && !entry.over && entry.input === undefined && !entry.status;
        if (wasCut) entries.delete(callId);
      }
      const lost = frame.discarded.length > 0 ? " What it had begun to say was discarded." : "";
      entries.set(newKey(), { kind: "notice", text: `The run lost its server here, and was resumed.${lost}` });
      break;
    }
    case "context.compacted":
      entries.set(newKey(), { kind: "notice", text: "Older history was replaced by a summary." });
      break;
    case "context.repaired": {
      const what = frame.messages > 0 ? "messages" : "files";
      entries.set(newKey(), { kind: "notice", text: `Earlier ${what} were refused, and were left out.` });
      break;
    }
    case "custom":
      entries.set(newKey(), { kind: "custom", name: frame.name, data: frame.data });
  }
}

export type MessageItem = Extract<Item, { type: "message" }>;

/** The items up to the last that a user started the run with are its input. The rest are its reply, and what joined it. */
export function splitItems(items: readonly Item[]): { input: MessageItem[]; reply: ReplyEntries } {
  const start =
    items.findLastIndex((item) => item.type === "message" && item.role === "user" && !isJoinedItem(item)) + 1;
  const reply: ReplyEntries = new Map();
  for (const item of items.slice(start)) addItem(reply, item);
  return { input: items.slice(0, start).filter((item) => item.type === "message"), reply };
}

function addItem(entries: ReplyEntries, item: Item): void {
  if ("callId" in item) addTool(entries, item);
  else if (item.type === "message" && isJoinedItem(item)) entries.set(item.id, { kind: "joined", message: item });
  else if ("text" in item)
    entries.set(item.id, { kind: item.type === "message" ? "text" : item.type, text: item.text });
}

/** Adds or updates a call's entry. A hook may suppress any of a call's events, so any of them may be the first seen. */
function addTool(entries: ReplyEntries, known: Omit<ToolEntry, "kind"> & { callId: string }): void {
  entries.set(known.callId, { ...entries.get(known.callId), ...known, kind: "tool" });
}
