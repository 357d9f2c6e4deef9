import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Run } from "../../schema/runs.ts";
import { useApprovalCards } from "../approvals/card.tsx";
import { splitItems } from "../entries.ts";
import { isOpen } from "../format.ts";
import { useLiveRun } from "../live-run.ts";
import { useLoad } from "../load.ts";
import { Facts } from "../parts/facts.tsx";
import { Frames } from "../parts/frames.tsx";
import { HookTraceTable } from "../parts/hook-trace.tsx";
import { Card, Page } from "../parts/layout.tsx";
import { Attention, Decided } from "../parts/outcome.tsx";
import { Await, Notice, Problem } from "../parts/states.tsx";
import { Timeline } from "../parts/timeline.tsx";
import { Input, Reply } from "../parts/transcript.tsx";
import { href } from "../route.ts";
import { useSession } from "../session.ts";

const TRACE_POLL_MS = 1000;

export function RunPage({ runId }: { runId: string }): JSX.Element {
  const { client } = useSession();
  const run = useLoad((signal) => client.getRun(runId, { signal }), runId);
  return <Await loaded={run}>{(initial) => <Details initial={initial} />}</Await>;
}

function Details({ initial }: { initial: Run }): JSX.Element {
  const { client, me, isAdmin } = useSession();
  const live = useLiveRun(initial, true);
  const { run, log } = live;
  const [error, setError] = useState<Error>();
  const everyMs = isOpen(run) ? TRACE_POLL_MS : undefined;
  const trace = useLoad((signal) => client.getTrace(run.id, { signal }), run.id, { everyMs });
  const { input } = useMemo(() => splitItems(run.items), [run.items]);
  const cards = useApprovalCards(live);
  // An approver may read a run that it can neither stop nor open in the chat.
  const isOwn = isAdmin || run.user === me.user || me.role === "user";
  const partial = trace.value?.partial === true || run.error?.code === "interrupted";

  const actions = (
    <>
      {isOwn && isOpen(run) && (
        <button type="button" class="danger" onClick={() => client.cancel(run.id).then(live.reload, setError)}>
          Stop
        </button>
      )}
      {isOwn && !run.parentRunId && (
        <a class="button" href={href("chat", run.threadId)}>
          Open in chat
        </a>
      )}
    </>
  );

  return (
    <Page title="Run" lead={<code>{run.id}</code>} aside={actions}>
      <Facts live={live} partial={partial} />
      {isOpen(run) && <Problem error={error} />}
      <Attention live={live} />
      {partial && (
        <Notice tone="warn">
          The server stopped during this run, so the timeline, hook counts and tokens lack what its last step did.
        </Notice>
      )}
      {[...cards.values()]}
      {run.decisions.length > 0 && <Decisions run={run} />}
      <Await loaded={trace}>
        {({ spans, hooks }) => (
          <>
            <Timeline run={run} spans={spans} partial={partial} />
            <HookTraceTable hooks={hooks} partial={partial} />
          </>
        )}
      </Await>
      <Card title="Transcript" aside="As published">
        <div class="turn stack bounded">
          <Input messages={input} />
          <Reply live={live} />
        </div>
      </Card>
      {log ? (
        <Frames frames={log.frames} />
      ) : (
        <Card title="Frames">
          <p class="none">A blocking run has no frames.</p>
        </Card>
      )}
    </Page>
  );
}

function Decisions({ run }: { run: Run }): JSX.Element {
  const calls = run.items.filter((item) => item.type === "tool_call");
  return (
    <Card title="Decisions">
      <ol class="stack">
        {run.decisions.map((record) => (
          <li key={record.approvalId} class="text">
            <code class="chip">{calls.find(({ callId }) => callId === record.callId)?.name ?? record.callId}</code>{" "}
            <Decided record={record} />
          </li>
        ))}
      </ol>
    </Card>
  );
}
