import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { randomKey } from "../client/client.ts";
import { useLoad } from "./load.ts";
import { mayDecide } from "./parts/approval.tsx";
import { Await, Brand, Empty, Icon, Notice, Outages } from "./parts/ui.tsx";
import { admit, forget, lock, PersonContext, readLogin, useOwnRoute } from "./person.ts";
import { href, useScrollRestoration } from "./route.ts";
import { connect, readPages, readSession, SessionContext, useSession } from "./session.ts";
import { Approvals } from "./views/approvals.tsx";
import { Audit } from "./views/audit.tsx";
import { Chat } from "./views/chat.tsx";
import { Hooks } from "./views/hooks.tsx";
import { RunPage } from "./views/run.tsx";
import { Runs } from "./views/runs.tsx";
import { Usage } from "./views/usage.tsx";

/** The session is polled, because a restart of the server may change its agents, and a cookie who is calling. */
const SESSION_POLL_MS = 10_000;

/** Asks the server who is calling, and shows the sign-in form if it wants a key. */
export function App(): JSX.Element {
  const [login, setLogin] = useState(() => ({ ...readLogin(), refused: false }));
  const client = useMemo(() => {
    if (login.refused) lock();
    return connect(login.key, () => setLogin((last) => (last === login ? { ...login, refused: true } : last)));
  }, [login]);
  const session = useLoad(
    async (signal) => (login.refused ? undefined : readSession(client, login.key !== "", signal)),
    client,
    { everyMs: SESSION_POLL_MS },
  );
  const me = session.value?.me;
  const person = useMemo(() => me && admit(me, login), [me?.tenant, me?.user]);

  // Whoever changes a cookie does so in another tab, and then comes back to this one.
  useEffect(() => {
    addEventListener("focus", session.reload);
    return () => removeEventListener("focus", session.reload);
  }, []);

  function signOut(): void {
    forget();
    setLogin({ key: "", id: "", refused: true });
  }

  if (login.refused) {
    return <SignIn rejected={login.key !== ""} onKey={(key) => setLogin({ key, id: randomKey(), refused: false })} />;
  }
  // Once there is a session, the views report an outage.
  if (!session.value || !person) return <Await loaded={session}>{() => null}</Await>;
  return (
    <SessionContext.Provider value={session.value}>
      <PersonContext.Provider key={person.id} value={person}>
        <Shell onSignOut={signOut} />
      </PersonContext.Provider>
    </SessionContext.Provider>
  );
}

const VIEWS = [
  ["chat", "Chat"],
  ["runs", "Runs"],
  ["approvals", "Approvals"],
  ["audit", "Audit"],
  ["usage", "Usage"],
  ["hooks", "Hooks"],
] as const;

const APPROVALS_POLL_MS = 3000;

function Shell({ onSignOut }: { onSignOut(): void }): JSX.Element {
  const session = useSession();
  const { client, me, hasKey } = session;
  const route = useOwnRoute();
  const { view, id, query } = route;
  const main = useRef<HTMLElement>(null);
  useScrollRestoration(main, route);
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
    if (view === "audit") return <Audit query={query} />;
    if (view === "usage") return <Usage query={query} />;
    if (view === "hooks") return <Hooks />;
    return <Empty icon="alert" title="There is no such page" />;
  }

  return (
    <div class="shell">
      <header class="sidebar">
        <Brand />
        <nav aria-label="Views">
          {VIEWS.filter(([key]) => key !== "audit" || session.isAdmin).map(([key, name]) => (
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
      <Outages>
        <main ref={main} tabIndex={-1}>
          {content()}
        </main>
      </Outages>
    </div>
  );
}

function SignIn({ rejected, onKey }: { rejected: boolean; onKey(key: string): void }): JSX.Element {
  const [key, setKey] = useState("");
  const box = useRef<HTMLInputElement>(null);
  useEffect(() => box.current?.focus(), []);

  function submit(event: Event): void {
    event.preventDefault();
    onKey(key.trim());
  }

  return (
    <main class="sign-in">
      <form class="card stack" onSubmit={submit}>
        <Brand />
        <h1>Sign in</h1>
        <p class="muted">This server needs a key. It stays in this tab.</p>
        <label>
          <span class="label">API key</span>
          <input
            ref={box}
            type="password"
            autocomplete="off"
            required
            pattern="\s*[!-~]+\s*"
            title="A key has no spaces, and only ASCII characters"
            value={key}
            onInput={(event) => setKey(event.currentTarget.value)}
          />
        </label>
        {rejected && <Notice tone="bad">The server did not accept that key.</Notice>}
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
