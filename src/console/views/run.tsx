import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Run } from "../../schema/runs.ts";
import { duration, elapsed, isOpen, tokens, when } from "../format.ts";
import { useLiveRun } from "../live-run.ts";
import { useLoad } from "../load.ts";
import { Frames } from "../parts/frames.tsx";
import { HookTraceTable } from "../parts/hook-trace.tsx";
import { Card, Page } from "../parts/layout.tsx";
import { Await, Problem, Status } from "../parts/states.tsx";
import { Timeline } from "../parts/timeline.tsx";
import { Attention, Transcript } from "../parts/transcript.tsx";
import { href } from "../route.ts";
import { useSession } from "../session.ts";

const TRACE_POLL_MS = 1000;

export function RunPage({ runId }: { runId: string }): JSX.Element {
  const { client } = useSession();
  const run = useLoad((signal) => client.getRun(runId, { signal }), runId);
  return <Await loaded={run}>{(initial) => <Details initial={initial} />}</Await>;
}

function Details({ initial }: { initial: Run }): JSX.Element {
  const { client } = useSession();
  const live = useLiveRun(initial, true);
  const { run, log } = live;
  const [error, setError] = useState<Error>();
  const everyMs = isOpen(run) ? TRACE_POLL_MS : undefined;
  const trace = useLoad((signal) => client.getTrace(run.id, { signal }), run.id, everyMs);

  const actions = (
    <>
      {isOpen(run) && (
        <button type="button" class="danger" onClick={() => client.cancel(run.id).catch(setError)}>
          Stop
        </button>
      )}
      {!run.parentRunId && (
        <a class="button" href={href("chat", run.threadId)}>
          Open in chat
        </a>
      )}
    </>
  );

  return (
    <Page title="Run" lead={<code>{run.id}</code>} aside={actions}>
      <dl class="card facts">
        <Fact name="Status">
          <Status value={run.status} />
          {run.status === "completed" && run.stopReason !== "end" && <code> {run.stopReason}</code>}
        </Fact>
        <Fact name="Agent">{run.agent}</Fact>
        <Fact name="Mode">{run.mode}</Fact>
        <Fact name="Started">{when(run.createdAt)}</Fact>
        <Fact name="Duration">{duration(elapsed(run))}</Fact>
        <Fact name="Tokens">{tokens(run.usage)}</Fact>
        <Fact name="Thread">
          <a href={href("runs", undefined, { threadId: run.threadId })}>{run.threadId}</a>
        </Fact>
        {run.parentRunId && (
          <Fact name="Parent">
            <a href={href("runs", run.parentRunId)}>{run.parentRunId}</a>
          </Fact>
        )}
      </dl>
      <Problem error={error} />
      <Attention live={live} />
      <Await loaded={trace}>
        {({ spans, hooks }) => (
          <>
            <Timeline run={run} spans={spans} />
            <HookTraceTable hooks={hooks} />
          </>
        )}
      </Await>
      <Card title="Transcript" aside="As published">
        <div class="turn stack">
          <Transcript live={live} />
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

function Fact({ name, children }: { name: string; children: ComponentChildren }): JSX.Element {
  return (
    <div>
      <dt class="label">{name}</dt>
      <dd class="clip">{children}</dd>
    </div>
  );
}
