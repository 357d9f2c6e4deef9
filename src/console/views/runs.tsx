import type { JSX } from "preact";
import type { Client } from "../../client/client.ts";
import type { Page as List, RunSummary } from "../../schema/runs.ts";
import { duration, elapsed, tokens, when } from "../format.ts";
import { unlessMissing, useLoad } from "../load.ts";
import { RunStatus } from "../parts/outcome.tsx";
import { Await, Empty, Page, Search, Select } from "../parts/ui.tsx";
import { href, type Route } from "../route.ts";
import { useSession } from "../session.ts";

const STATUSES: RunSummary["status"][] = ["running", "paused", "completed", "blocked", "cancelled", "failed"];
const PAGE = 50;
const POLL_MS = 3000;

/** The list as it was last shown, so that Back has its rows at once and can restore the scroll position. */
let last: { client: Client; address: string; page: List<RunSummary> | undefined } | undefined;

export function Runs({ query }: Pick<Route, "query">): JSX.Element {
  const { client, agents, isAdmin } = useSession();
  const { agent, status, user, threadId, cursor } = query;
  const address = href("runs", undefined, query);
  const initial = last?.client === client && last.address === address ? last.page : undefined;
  const runs = useLoad((signal) => findRuns(client, query, signal), address, { everyMs: POLL_MS, initial });
  last = { client, address, page: runs.value };

  const link = (change: Route["query"]) => href("runs", undefined, { agent, status, user, threadId, ...change });
  const filter = (change: Route["query"]) => location.assign(link(change));
  const names = agents.map(({ name }) => name);
  const filters = (
    <div class="controls filters">
      <Search label="Run or thread id" value={threadId} onChange={(threadId) => filter({ threadId })} />
      {isAdmin && <Search label="User" value={user} onChange={(user) => filter({ user })} />}
      <Select label="Agent" any value={agent} options={names} onChange={(agent) => filter({ agent })} />
      <Select label="Status" any value={status} options={STATUSES} onChange={(status) => filter({ status })} />
    </div>
  );

  const none =
    agent || status || user || threadId || cursor ? (
      <Empty icon="runs" title="No run matches">
        <a href={href("runs")}>Clear the filters</a>
      </Empty>
    ) : (
      <Empty icon="runs" title="No runs yet">
        <a href={href("chat")}>Start a chat</a>, or call the API, and the run will appear here.
      </Empty>
    );

  return (
    <Page title="Runs" lead="Newest first, from every route.">
      {filters}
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

/** Lists runs. The search box takes either kind of id, so an id that matches no thread is tried as a run's. */
async function findRuns(client: Client, query: Route["query"], signal: AbortSignal): Promise<List<RunSummary>> {
  const { agent, status, user, threadId, cursor } = query;
  const filters = { agent, status: status as RunSummary["status"], user, threadId, cursor };
  const page = await client.listRuns({ ...filters, limit: PAGE }, { signal });
  if (page.data.length > 0 || !threadId?.startsWith("run_")) return page;
  const run = await client.getRun(threadId, { signal }).catch(unlessMissing);
  return run ? { data: [run], nextCursor: null } : page;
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
            <th class="widest-only number">Tokens</th>
            <th class="widest-only number">Duration</th>
            <th class="number">Started</th>
          </tr>
        </thead>
        <tbody>
          {runs.map((run) => (
            <tr key={run.id}>
              <td>
                <RunStatus run={run} />
              </td>
              <td class="grow">
                <div class="clip">{summaryOf(run)}</div>
                <a class="clip" href={href("runs", run.id)}>
                  <code>{run.id}</code>
                </a>
              </td>
              <td class="wide-only">
                <div class="clip">{run.agent}</div>
                <div class="clip small muted">{run.parentRunId ? "child run" : (run.user ?? run.mode)}</div>
              </td>
              <td class="widest-only number muted">{tokens(run.usage)}</td>
              <td class="widest-only number muted">{duration(elapsed(run))}</td>
              <td class="number muted">{when(run.createdAt)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function summaryOf({ error, reason, approvals, toolRequests, output }: RunSummary): string {
  if (error) return error.hook ? `${error.label} in ${error.hook}` : error.label;
  if (approvals.length > 0) return `Waits for approval of ${approvals.map(({ name }) => name).join(", ")}`;
  if (toolRequests.length > 0) return `Waits for the client to run ${toolRequests.map(({ name }) => name).join(", ")}`;
  return (reason ?? output).slice(0, 200) || "No output";
}
