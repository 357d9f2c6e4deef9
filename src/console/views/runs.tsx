import type { JSX } from "preact";
import type { Client } from "../../client/client.ts";
import type { Page as List, RunSummary } from "../../schema/runs.ts";
import { costOf, dayOf, duration, elapsed, tokens, when } from "../format.ts";
import { unlessMissing, useLoad } from "../load.ts";
import { anyOf, DAY_FILTERS, type Filter, Filters, valuesOf } from "../parts/filters.tsx";
import { RunStatus } from "../parts/outcome.tsx";
import { useKept } from "../parts/paging.tsx";
import { Await, Empty, Page } from "../parts/ui.tsx";
import { href, type Query } from "../route.ts";
import { useSession } from "../session.ts";

const STATUSES: RunSummary["status"][] = ["running", "paused", "completed", "blocked", "cancelled", "failed"];
const PAGE = 50;
const POLL_MS = 3000;

interface Found extends List<RunSummary> {
  /** The id of the run that was searched for, if the other filters leave it out. */
  excluded?: string;
}

export function Runs({ query }: { query: Query }): JSX.Element {
  const { client, agents, isAdmin } = useSession();
  const filters: Filter[] = [
    { name: "threadId", label: "Run or thread id" },
    ...(isAdmin || query.user ? [{ name: "user", label: "User" }] : []),
    { name: "agent", label: "Agent", options: anyOf(agents.map(({ name }) => name)) },
    { name: "status", label: "Status", options: anyOf(STATUSES) },
    ...DAY_FILTERS,
  ];
  const applied = valuesOf(filters, query);
  const { cursor } = query;
  const link = (cursor?: string) => href("runs", undefined, { ...applied, cursor });
  const kept = useKept<{ found?: Found }>("runs", link(cursor), {});
  const runs = useLoad((signal) => findRuns(client, { ...applied, cursor }, signal), kept, {
    everyMs: POLL_MS,
    initial: kept.found,
  });
  kept.found = runs.value;

  const none = ({ excluded }: Found) =>
    link(cursor) === href("runs") ? (
      <Empty icon="runs" title="No runs yet">
        <a href={href("chat")}>Start a chat</a>, or call the API, and the run will appear here.
      </Empty>
    ) : (
      <Empty icon="runs" title="No run matches">
        {excluded && (
          <>
            <a href={href("runs", excluded)}>That run</a> exists, but the other filters leave it out.{" "}
          </>
        )}
        <a href={href("runs")}>Clear the filters</a>
      </Empty>
    );

  return (
    <Page title="Runs" lead="Newest first, from every route.">
      <Filters view="runs" filters={filters} query={query} />
      <Await loaded={runs}>
        {(found) => (
          <>
            {found.data.length === 0 ? none(found) : <Table runs={found.data} />}
            <div class="controls">
              {cursor && (
                <a class="button" href={link()}>
                  Newest
                </a>
              )}
              {found.nextCursor && (
                <a class="button" href={link(found.nextCursor)}>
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
async function findRuns(client: Client, query: Query, signal: AbortSignal): Promise<Found> {
  const page = await client.listRuns({ ...query, limit: PAGE }, { signal });
  if (page.data.length > 0 || !query.threadId?.startsWith("run_")) return page;
  const run = await client.getRun(query.threadId, { signal }).catch(unlessMissing);
  if (!run) return page;
  const day = dayOf(run.createdAt);
  const { agent = run.agent, status = run.status, user = run.user, from = day, to = day } = query;
  const fits = agent === run.agent && status === run.status && user === run.user && from <= day && day <= to;
  return fits ? { data: [run], nextCursor: null } : { ...page, excluded: run.id };
}

function Table({ runs }: { runs: readonly RunSummary[] }): JSX.Element {
  return (
    <div class="card">
      <table class="runs">
        <thead>
          <tr>
            <th>Status</th>
            <th>Run</th>
            <th>Agent</th>
            <th class="widest-only number">Usage</th>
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
              <td class="agent">
                <div>{run.agent}</div>
                <div class="small muted">
                  {[run.user, run.parentRunId && "child run"].filter(Boolean).join(" · ") || run.mode}
                </div>
              </td>
              <td class="widest-only number muted">
                {tokens(run.usage)}
                <div class="small">{costOf(run.usage)}</div>
              </td>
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
