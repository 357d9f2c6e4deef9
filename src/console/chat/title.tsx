import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Thread } from "../../schema/runs.ts";
import { IconButton } from "../parts/icon.tsx";
import { Problem } from "../parts/states.tsx";
import { href } from "../route.ts";
import { useSession } from "../session.ts";

/** A thread's title, and the means to rename or delete the thread. */
export function Title({ thread, onChange }: { thread: Thread; onChange(): void }): JSX.Element {
  const { client } = useSession();
  const [asking, setAsking] = useState<"rename" | "delete">();
  const [title, setTitle] = useState("");
  const [error, setError] = useState<Error>();
  const form = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => form.current?.querySelector<HTMLElement>("input, button")?.focus(), [asking]);

  function ask(what: typeof asking): void {
    setAsking(what);
    setTitle(thread.title ?? "");
    setError(undefined);
  }

  async function confirm(event: Event): Promise<void> {
    event.preventDefault();
    if (asking === "rename") await client.renameThread(thread.id, title);
    else await client.deleteThread(thread.id).then(() => location.replace(href("chat")));
    ask(undefined);
    onChange();
  }

  if (!asking) {
    return (
      <div class="title">
        <h1 class="clip">{thread.title ?? "Untitled"}</h1>
        <IconButton icon="edit" label="Rename" onClick={() => ask("rename")} />
        <IconButton icon="trash" label="Delete" onClick={() => ask("delete")} />
      </div>
    );
  }
  return (
    <form ref={form} class="title controls" onSubmit={(event) => confirm(event).catch(setError)}>
      {asking === "rename" ? (
        <input
          aria-label="Title"
          required
          maxLength={200}
          value={title}
          onInput={(event) => setTitle(event.currentTarget.value)}
        />
      ) : (
        <span>Delete this conversation and its runs?</span>
      )}
      <button type="button" onClick={() => ask(undefined)}>
        Cancel
      </button>
      <button type="submit" class={asking === "rename" ? "primary" : "danger"}>
        {asking === "rename" ? "Rename" : "Delete for good"}
      </button>
      <Problem error={error} />
    </form>
  );
}
