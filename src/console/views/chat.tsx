import type { JSX } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Run, Thread } from "../../schema/runs.ts";
import { Conversation } from "../chat/conversation.tsx";
import { when } from "../format.ts";
import { type Loaded, unlessMissing, useLoad } from "../load.ts";
import { Await, ConfirmButton, Empty, ErrorNotice, Icon, IconButton } from "../parts/ui.tsx";
import { href } from "../route.ts";
import { readPages, useSession } from "../session.ts";

const PAGE = 50;
const LIST_POLL_MS = 5000;

export function Chat({ threadId }: { threadId: string }): JSX.Element {
  const { client } = useSession();
  const [most, setMost] = useState(PAGE);
  /** On a narrow screen, the list takes the place of the conversation. */
  const [listing, setListing] = useState(false);
  const threads = useLoad((signal) => readPages((page) => client.listThreads(page, { signal }), most + 1), client, {
    everyMs: LIST_POLL_MS,
  });
  const list = useRef<HTMLDivElement>(null);
  // One more thread is read than is shown, so the first new row is there at once to take the focus.
  useLayoutEffect(() => {
    if (most === PAGE) return;
    list.current?.querySelectorAll("a")[most - PAGE]?.focus();
    threads.reload();
  }, [most]);
  useEffect(() => setListing(false), [threadId]);

  return (
    <div class="chats" data-listing={listing}>
      <OpenThread key={threadId} threadId={threadId} onList={() => setListing(true)} onChange={threads.reload} />
      <aside class="threads" aria-label="Chats">
        <header class="spread">
          <h2>Conversations</h2>
          <IconButton icon="close" label="Close the list" onClick={() => setListing(false)} />
        </header>
        <div ref={list}>
          <Await loaded={threads}>
            {(all) => (
              <>
                {all.length === 0 && <p class="none">None yet.</p>}
                {all.slice(0, most).map((thread) => (
                  <ThreadRow key={thread.id} thread={thread} current={thread.id === threadId} />
                ))}
                {all.length > most && (
                  <button type="button" class="quiet" onClick={() => setMost(most + PAGE)}>
                    Show more
                  </button>
                )}
              </>
            )}
          </Await>
        </div>
      </aside>
    </div>
  );
}

function ThreadRow({ thread, current }: { thread: Thread; current: boolean }): JSX.Element {
  const { me } = useSession();
  return (
    <a href={href("chat", thread.id)} aria-current={current}>
      <span class="clip">{thread.title ?? "Untitled"}</span>
      <span class="clip small muted">
        {thread.user !== null && thread.user !== me.user && `${thread.user} · `}
        {when(thread.updatedAt)}
      </span>
    </a>
  );
}

function OpenThread(props: { threadId: string; onList(): void; onChange(): void }): JSX.Element {
  const { threadId, onList } = props;
  const [first, ...others] = useSession().agents.filter(({ internal }) => !internal);
  const history = useThread(threadId);
  const { thread, runs } = history.value ?? {};
  useEffect(() => void (thread && props.onChange()), [thread?.title]);

  function content(): JSX.Element {
    if (!first) return <Empty icon="chat" title="This server has no agent to talk to" />;
    if (!runs) return <Await loaded={history}>{() => null}</Await>;
    return (
      <Conversation
        threadId={threadId}
        runs={runs}
        error={history.error}
        agents={[first, ...others]}
        onChange={history.reload}
      />
    );
  }

  function onChange(): void {
    history.reload();
    props.onChange();
  }

  return (
    <div class="chat">
      <header>
        <IconButton icon="list" label="Show the list of chats" onClick={onList} />
        {thread ? <Title thread={thread} onChange={onChange} /> : <h1 class="title">{runs && "New conversation"}</h1>}
        <a class="button" href={href("chat")} aria-label="New chat">
          <Icon name="plus" /> <span class="wide-only">New chat</span>
        </a>
      </header>
      {content()}
    </div>
  );
}

interface History {
  /** Undefined before its first run. */
  thread: Thread | undefined;
  /** Oldest first, and each as it was when it was first seen. Those that an edit replaced are left out. */
  runs: Run[];
}

const THREAD_POLL_MS = 2000;

/** Polls a thread, so that runs from other tabs and clients appear. */
function useThread(threadId: string): Loaded<History> {
  const { client } = useSession();
  const known = useRef<Run[]>([]);
  const version = useRef("");

  async function readRuns(signal: AbortSignal): Promise<Run[]> {
    const listed = await readPages((page) => client.listRuns({ ...page, threadId }, { signal }));
    const runs = listed.filter(({ replacedBy }) => !replacedBy).reverse();
    const byId = new Map(known.current.map((run) => [run.id, run]));
    if (byId.size > 0) return Promise.all(runs.map(({ id }) => byId.get(id) ?? client.getRun(id, { signal })));
    const items = await readPages((page) => client.listItems(threadId, page, { signal }));
    const byRun = Map.groupBy(items, (item) => item.runId);
    return runs.map((run) => ({ ...run, items: byRun.get(run.id) ?? [] }));
  }

  async function load(signal: AbortSignal): Promise<History> {
    // A run may rewind the thread some time after it began, which shows on the run before it.
    const { data: latest } = await client.listRuns({ threadId, limit: 2 }, { signal });
    const now = latest.map(({ id, replacedBy }) => `${id} ${replacedBy}`).join();
    const thread = now ? await client.getThread(threadId, { signal }).catch(unlessMissing) : undefined;
    if (!thread) known.current = [];
    else if (now !== version.current) known.current = await readRuns(signal);
    version.current = thread ? now : "";
    return { thread, runs: known.current };
  }

  return useLoad(load, threadId, { everyMs: THREAD_POLL_MS });
}

/** A thread's title, and the means to rename or delete the thread. */
function Title({ thread, onChange }: { thread: Thread; onChange(): void }): JSX.Element {
  const { client } = useSession();
  const [asking, setAsking] = useState<"rename" | "delete">();
  const [title, setTitle] = useState("");
  const [error, setError] = useState<Error>();
  const form = useRef<HTMLFormElement>(null);
  const bar = useRef<HTMLDivElement>(null);
  // The focus goes into the form, and when that closes, back to the button that opened it.
  const asked = useRef(asking);
  useLayoutEffect(() => {
    if (asking) form.current?.querySelector<HTMLElement>("input, button")?.focus();
    else if (asked.current) bar.current?.querySelectorAll("button")[asked.current === "rename" ? 0 : 1]?.focus();
    asked.current = asking;
  }, [asking]);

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

  const submit = (event: Event) => confirm(event).catch(setError);
  const cancel = (
    <button type="button" onClick={() => ask(undefined)}>
      Cancel
    </button>
  );

  if (asking === "rename") {
    return (
      <form ref={form} class="title controls" onSubmit={submit}>
        <input
          aria-label="Title"
          required
          maxLength={200}
          value={title}
          onInput={(event) => setTitle(event.currentTarget.value)}
        />
        {cancel}
        <button type="submit" class="primary">
          Rename
        </button>
        <ErrorNotice error={error} />
      </form>
    );
  }
  // The question has a row of its own, so that the button that asked it stays under the pointer.
  return (
    <>
      <div ref={bar} class="title">
        <h1 class="clip" title={thread.title ?? undefined}>
          {thread.title ?? "Untitled"}
        </h1>
        <IconButton icon="edit" label="Rename" onClick={() => ask("rename")} />
        <IconButton icon="trash" label="Delete" onClick={() => ask("delete")} />
      </div>
      {asking && (
        <form ref={form} class="controls question" onSubmit={submit}>
          <span>Delete this conversation and its runs?</span>
          {cancel}
          <ConfirmButton class="danger">Delete for good</ConfirmButton>
          <ErrorNotice error={error} />
        </form>
      )}
    </>
  );
}
