import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { RunSummary } from "../../schema/runs.ts";
import type { RunStatus } from "../../schema/terms.ts";
import { duration, elapsed, tokens, when } from "../format.ts";
import { useLoad } from "../load.ts";
import { Page, Select } from "../parts/layout.tsx";
import { Await, Empty, Status } from "../parts/states.tsx";
import { href, type Route } from "../route.ts";
import { useSession } from "../session.ts";

const STATUSES: RunStatus[] = ["running", "paused", "completed", "blocked", "cancelled", "failed"];
const PAGE = 50;
const POLL_MS = 3000;

export function Runs({ query }: Pick<Route, "query">): JSX.Element {
  const { client, agents } = useSession();
  const { agent, threadId, cursor } = query;
  const status = query.status as RunStatus | undefined;
  const runs = useLoad(
    (signal) => client.listRuns({ agent, status, threadId, cursor, limit: PAGE }, { signal }),
    query,
    POLL_MS,
  );
  const [typed, setTyped] = useState("");
  useEffect(() => setTyped(threadId ?? ""), [threadId]);

  const link = (change: Route["query"]) => href("runs", undefined, { agent, status, threadId, ...change });
  const filter = (change: Route["query"]) => location.assign(link(change));
  const names = agents.map(({ name }) => name);
  const filters = (
    <>
      <Select label="Agent" any value={agent} options={names} onChange={(agent) => filter({ agent })} />
      <Select label="Status" any value={status} options={STATUSES} onChange={(status) => filter({ status })} />
      <input
        aria-label="Thread"
        placeholder="Thread id"
        value={typed}
        onInput={(event) => setTyped(event.currentTarget.value)}
        onChange={(event) => filter({ threadId: event.currentTarget.value.trim() })}
      />
    </>
  );

  const none =
    agent || status || threadId || cursor ? (
      <Empty icon="runs" title="No run matches">
        <a href={href("runs")}>Clear the filters</a>
      </Empty>
    ) : (
      <Empty icon="runs" title="No runs yet">
        <a href={href("chat")}>Start a chat</a>, or call the API, and the run will appear here.
      </Empty>
    );

  return (
    <Page title="Runs" lead="Newest first, from every route." aside={filters}>
      <Await loaded={runs}>
        {({ data, nextCursor }) => (
          <>
            {data.length === 0 ? none : <Table runs={data} />}
            <div class="controls">
              {cursor && (
                <a class="button" href={link({})}>
                  Newest
                </a>
              )}
              {nextCursor && (
                <a class="button" href={link({ cursor: nextCursor })}>
                  Older
                </a>
              )}
            </div>
          </>
        )}
      </Await>
    </Page>
  );
}

function Table({ runs }: { runs: readonly RunSummary[] }): JSX.Element {
  return (
    <div class="card">
      <table class="runs">
        <thead>
          <tr>
            <th>Status</th>
            <th>Run</th>
            <th class="wide-only">Agent</th>
            <th class="wide-only number">Tokens</th>
            <th class="wide-only number">Duration</th>
            <th class="number">Started</th>
          </tr>
        </thead>
        <tbody>
          {runs.map((run) => (
            <tr key={run.id}>
              <td>
                <Status value={run.status} />
              </td>
              <td class="grow">
                <div class="clip">{gist(run)}</div>
                <a class="clip" href={href("runs", run.id)}>
                  <code>{run.id}</code>
                </a>
              </td>
              <td class="wide-only">
                {run.agent}
                <div class="small muted">{run.parentRunId ? "sub-agent" : run.mode}</div>
              </td>
              <td class="wide-only number muted">{tokens(run.usage)}</td>
              <td class="wide-only number muted">{duration(elapsed(run))}</td>
              <td class="number muted">{when(run.createdAt)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function gist({ error, approvals, output }: RunSummary): string {
  if (error) return error.hook ? `${error.label} in ${error.hook}` : error.label;
  if (approvals.length > 0) return `Waits for approval of ${approvals.map(({ name }) => name).join(", ")}`;
  return output.slice(0, 200) || "No output";
}
