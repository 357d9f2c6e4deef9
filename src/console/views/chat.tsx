import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Thread } from "../../schema/runs.ts";
import { Conversation } from "../chat/conversation.tsx";
import { useThread } from "../chat/thread.ts";
import { Title } from "../chat/title.tsx";
import { when } from "../format.ts";
import { useLoad } from "../load.ts";
import { Icon, IconButton } from "../parts/icon.tsx";
import { Await, Empty } from "../parts/states.tsx";
import { href } from "../route.ts";
import { readPages, useSession } from "../session.ts";

const PAGE = 50;
const POLL_MS = 5000;

export function Chat({ threadId }: { threadId: string }): JSX.Element {
  const { client } = useSession();
  const [most, setMost] = useState(PAGE);
  /** On a narrow screen, the list takes the place of the conversation. */
  const [listing, setListing] = useState(false);
  const threads = useLoad((signal) => readPages((page) => client.listThreads(page, { signal }), most + 1), client, {
    everyMs: POLL_MS,
  });
  useEffect(() => void (most > PAGE && threads.reload()), [most]);
  useEffect(() => setListing(false), [threadId]);

  return (
    <div class="chats" data-listing={listing}>
      <OpenThread key={threadId} threadId={threadId} onList={() => setListing(true)} onChange={threads.reload} />
      <aside class="threads" aria-label="Chats">
        <header class="spread">
          <h2>Conversations</h2>
          <IconButton icon="close" label="Close the list" onClick={() => setListing(false)} />
        </header>
        <div>
          <Await loaded={threads}>
            {(all) => (
              <>
                {all.length === 0 && <p class="none">None yet.</p>}
                {all.slice(0, most).map((thread) => (
                  <Row key={thread.id} thread={thread} current={thread.id === threadId} />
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

function Row({ thread, current }: { thread: Thread; current: boolean }): JSX.Element {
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
