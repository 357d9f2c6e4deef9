import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { mayDecide } from "./approvals/decide.ts";
import { useLoad } from "./load.ts";
import { Brand, Icon } from "./parts/icon.tsx";
import { Empty } from "./parts/states.tsx";
import { usePlace } from "./place.ts";
import { href, useRoute } from "./route.ts";
import { readPages, useSession } from "./session.ts";
import { Approvals } from "./views/approvals.tsx";
import { Chat } from "./views/chat.tsx";
import { Hooks } from "./views/hooks.tsx";
import { RunPage } from "./views/run.tsx";
import { Runs } from "./views/runs.tsx";
import { Usage } from "./views/usage.tsx";

const VIEWS = [
  ["chat", "Chat"],
  ["runs", "Runs"],
  ["approvals", "Approvals"],
  ["usage", "Usage"],
  ["hooks", "Hooks"],
] as const;

const APPROVALS_POLL_MS = 3000;

export function Shell({ onSignOut }: { onSignOut(): void }): JSX.Element {
  const session = useSession();
  const { client, me, hasKey } = session;
  const route = useRoute();
  const { view, id, query } = route;
  const main = useRef<HTMLElement>(null);
  usePlace(main, route);
  const lastThread = useRef<string | undefined>(undefined);
  if (view === "chat") lastThread.current = id;

  const paused = useLoad(
    (signal) => readPages((page) => client.listRuns({ ...page, status: "paused" }, { signal })),
    client,
    { everyMs: APPROVALS_POLL_MS },
  );
  const waiting =
    paused.value?.flatMap((run) => run.approvals.filter((one) => mayDecide(session, run, one))).length ?? 0;

  useEffect(() => {
    const name = VIEWS.find(([key]) => key === view)?.[1];
    document.title = name ? `${name} · hookline` : "hookline";
    if (view === "approvals") paused.reload();
  }, [view]);

  function content(): JSX.Element {
    if (view === "chat" && id) return <Chat threadId={id} />;
    if (view === "runs") return id ? <RunPage key={id} runId={id} /> : <Runs query={query} />;
    if (view === "approvals") return <Approvals paused={paused} />;
    if (view === "usage") return <Usage query={query} />;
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
              <span>{name}</span>
              {key === "approvals" && waiting > 0 && <span class="count">{waiting}</span>}
            </a>
          ))}
        </nav>
        <footer>
          <div class="who">
            {me.user !== null && <div class="clip">{me.user}</div>}
            <div class="clip small muted">
              {hasKey || me.user ? `${me.role ?? "admin"} · ${me.tenant}` : location.host}
            </div>
          </div>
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
