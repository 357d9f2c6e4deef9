import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { useLoad } from "./load.ts";
import { Brand, Icon } from "./parts/icon.tsx";
import { Empty } from "./parts/states.tsx";
import { href, useRoute } from "./route.ts";
import { allPages, useSession } from "./session.ts";
import { Approvals } from "./views/approvals.tsx";
import { Chat } from "./views/chat.tsx";
import { Hooks } from "./views/hooks.tsx";
import { RunPage } from "./views/run.tsx";
import { Runs } from "./views/runs.tsx";

const VIEWS = [
  ["chat", "Chat"],
  ["runs", "Runs"],
  ["approvals", "Approvals"],
  ["hooks", "Hooks"],
] as const;

const APPROVALS_POLL_MS = 3000;

export function Shell({ onSignOut }: { onSignOut(): void }): JSX.Element {
  const { client, hasKey } = useSession();
  const { view, id, query } = useRoute();
  const main = useRef<HTMLElement>(null);
  const lastThread = useRef<string | undefined>(undefined);
  if (view === "chat") lastThread.current = id;

  const paused = useLoad(
    (signal) => allPages((page) => client.listRuns({ ...page, status: "paused" }, { signal })),
    client,
    APPROVALS_POLL_MS,
  );
  const waiting = paused.value?.reduce((sum, run) => sum + run.approvals.length, 0) ?? 0;

  useEffect(() => {
    const name = VIEWS.find(([key]) => key === view)?.[1];
    document.title = name ? `${name} · hookline` : "hookline";
    main.current?.scrollTo(0, 0);
    // The next Tab goes into the new view. The chat puts the focus in its own box.
    if (view !== "chat") main.current?.focus();
    if (view === "approvals") paused.reload();
  }, [view, id]);

  function content(): JSX.Element {
    if (view === "chat" && id) return <Chat key={id} threadId={id} />;
    if (view === "runs") return id ? <RunPage key={id} runId={id} /> : <Runs query={query} />;
    if (view === "approvals") return <Approvals paused={paused} />;
    if (view === "hooks") return <Hooks />;
    return <Empty icon="alert" title="There is no such page" />;
  }

  return (
    <div class="shell">
      <header class="sidebar">
        <Brand />
        <nav aria-label="Views">
          {VIEWS.map(([key, name]) => (
            <a
              key={key}
              href={href(key, key === "chat" ? lastThread.current : undefined)}
              aria-current={key === view ? "page" : undefined}
            >
              <Icon name={key} />
              {name}
              {key === "approvals" && waiting > 0 && <span class="count">{waiting}</span>}
            </a>
          ))}
        </nav>
        <footer>
          <span class="host">{location.host}</span>
          {hasKey && (
            <button type="button" class="quiet" onClick={onSignOut}>
              Sign out
            </button>
          )}
        </footer>
      </header>
      <main ref={main} tabIndex={-1}>
        {content()}
      </main>
    </div>
  );
}
