import type { Hook, TextContext } from "../../../src/hooks/types.ts";

export interface SyncFilter {
  push(text: string): string;
  flush(): string;
}

export function open(hook: Hook, key?: string): SyncFilter {
  return hook.onText!({ channel: "text", key } as TextContext) as SyncFilter;
}

/** The whole result of sending `text` in deltas of `size` code units. */
export function run(hook: Hook, text: string, size = text.length, key?: string): string {
  const filter = open(hook, key);
  let output = "";
  for (let i = 0; i < text.length; i += size) output += filter.push(text.slice(i, i + size));
  return output + filter.flush();
}
