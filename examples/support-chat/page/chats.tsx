import { generateId } from "ai";
import { useCallback, useEffect, useState } from "react";
import { Conversation } from "./conversation.tsx";
import { read } from "./session.ts";

interface Thread {
  id: string;
  title: string | null;
}

/** The chat's id is in the address, so a reload comes back to it. */
function currentId(): string {
  if (location.hash === "") history.replaceState(null, "", `#${generateId()}`);
  return location.hash.slice(1);
}

export function Chats() {
  const [id, setId] = useState(currentId);
  const [threads, setThreads] = useState<Thread[]>([]);
  const refresh = useCallback(async () => {
    // While the server is away, the list stays as it is.
    const page = await read<{ data: Thread[] }>("/v1/threads").catch(() => undefined);
    if (page) setThreads(page.data);
  }, []);

  useEffect(() => {
    const follow = () => setId(currentId());
    addEventListener("hashchange", follow);
    void refresh();
    return () => removeEventListener("hashchange", follow);
  }, [refresh]);

  return (
    <>
      <nav aria-label="Chats">
        <button type="button" onClick={() => location.assign(`#${generateId()}`)}>
          New chat
        </button>
        {threads.map((thread) => (
          <a key={thread.id} href={`#${thread.id}`} aria-current={thread.id === id}>
            {thread.title ?? "Untitled"}
          </a>
        ))}
      </nav>
      <Conversation key={id} id={id} onChange={refresh} />
    </>
  );
}
