import type { JSX } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { visible } from "../../client/visible.ts";
import type { AuditAction, AuditEntry } from "../../schema/audit.ts";
import { BYTE_ORDER_MARK, csvLine, saveFile } from "../download.ts";
import { count, dayOf, plural, when } from "../format.ts";
import { useLoad, useRedraw } from "../load.ts";
import { type Amounts, DAY_MS, DayChart, daysUpTo } from "../parts/day-chart.tsx";
import { anyOf, DAY_FILTERS, type Filter, Filters, valuesOf } from "../parts/filters.tsx";
import { ShowMore, useKept } from "../parts/paging.tsx";
import { Await, Card, Empty, ErrorNotice, Page } from "../parts/ui.tsx";
import { href, type Query } from "../route.ts";
import { readPages, useSession } from "../session.ts";

const LEGEND = {
  stopped: "Stopped",
  asked: "Approvals",
  changed: "Changed",
  failed: "Failed",
  tried: "Not enforced",
};

const SERIES: Record<AuditAction, keyof typeof LEGEND> = {
  block: "stopped",
  ask: "asked",
  approve: "asked",
  deny: "stopped",
  respond: "changed",
  retry: "changed",
  error: "failed",
  rewrite: "changed",
  suppress: "changed",
};

const seriesOf = ({ action, enforced }: AuditEntry) => (enforced ? SERIES[action] : "tried");
const verbOf = ({ action, enforced }: AuditEntry) => (enforced ? action : `would ${action.replace("error", "fail")}`);

/** One entry may stand for many refused requests. A run's rewrites count once, since a hook may rewrite every delta. */
const weightOf = ({ action, count = 1 }: AuditEntry) => (action === "rewrite" || action === "suppress" ? 1 : count);

function tally(entries: readonly AuditEntry[], keyOf: (entry: AuditEntry) => string): Amounts {
  const sums: Amounts = {};
  for (const entry of entries) sums[keyOf(entry)] = (sums[keyOf(entry)] ?? 0) + weightOf(entry);
  return sums;
}

function summarize(entries: readonly AuditEntry[]): string {
  return Object.entries(tally(entries, verbOf))
    .sort(([, a], [, b]) => b - a)
    .map(([verb, times]) => `${verb} × ${count(times)}`.replaceAll(" ", "\u00a0"))
    .join(" · ");
}

export function Audit({ query }: { query: Query }): JSX.Element {
  const { agents, isAdmin } = useSession();
  if (!isAdmin) return <Empty icon="audit" title="Only an admin may read the audit log" />;
  const filters: Filter[] = [
    { name: "action", label: "Action", options: anyOf(Object.keys(SERIES)) },
    {
      name: "hook",
      label: "Hook",
      options: anyOf(agents.flatMap(({ hooks }) => hooks.map(({ name }) => name)).sort()),
    },
    {
      name: "enforced",
      label: "Enforced",
      options: anyOf([
        ["true", "yes"],
        ["false", "no"],
      ]),
    },
    { name: "agent", label: "Agent", options: anyOf(agents.map(({ name }) => name)) },
    { name: "user", label: "User" },
    { name: "runId", label: "Run id" },
    ...DAY_FILTERS,
  ];
  const applied = valuesOf(filters, query);
  return (
    <Log applied={applied}>
      <Filters view="audit" filters={filters} query={query} />
    </Log>
  );
}

/** The newest entries that the filters match. */
interface Reading {
  entries: AuditEntry[];
  hasOlder: boolean;
}

const FIRST_READ = 1000;
const FIRST_ROWS = 50;

/** The log is not polled, so that its rows keep still while they are read. */
function Log({ applied, children }: { applied: Query; children: JSX.Element }): JSX.Element {
  const { client } = useSession();
  const address = href("audit", undefined, applied);
  const kept = useKept<{ most: number; rows: number; reading?: Reading }>("audit", address, {
    most: FIRST_READ,
    rows: FIRST_ROWS,
  });
  const redraw = useRedraw();
  const download = useDownload(applied, address);

  async function read(signal: AbortSignal): Promise<Reading> {
    const { most } = kept;
    const entries = await readPages((page) => client.listAudit({ ...applied, ...page }, { signal }), most + 1);
    return { entries: entries.slice(0, most), hasOlder: entries.length > most };
  }
  const log = useLoad(read, kept, { initial: kept.reading });
  kept.reading = log.value;

  function readOlder({ entries }: Reading): void {
    kept.most = 5 * entries.length;
    log.reload();
  }

  function showRows(rows: number): void {
    kept.rows = rows;
    redraw();
  }

  const actions = (
    <>
      <button type="button" onClick={log.reload}>
        Refresh
      </button>
      <button type="button" onClick={download.toggle}>
        {download.read === undefined ? "Download CSV" : `Stop the download (${count(download.read)} read)`}
      </button>
    </>
  );
  const none =
    address === href("audit") ? (
      <Empty icon="audit" title="No entries yet">
        One appears here when a hook blocks, asks, changes something or fails, and when a person decides a call.
      </Empty>
    ) : (
      <Empty icon="audit" title="No entry matches">
        <a href={href("audit")}>Clear the filters</a>
      </Empty>
    );

  return (
    <Page title="Audit" lead="What hooks did or would have done, and what people decided." aside={actions}>
      {children}
      <ErrorNotice error={download.error} />
      <Await loaded={log}>
        {(reading) =>
          reading.entries.length === 0 ? (
            none
          ) : (
            <>
              <Chart {...reading} applied={applied} onOlder={() => readOlder(reading)} />
              <Trials {...reading} applied={applied} />
              <Card title="Entries" aside={extentOf(reading)}>
                <ol class="entries">
                  {reading.entries.slice(0, kept.rows).map((entry) => (
                    <Entry key={entry.id} entry={entry} />
                  ))}
                </ol>
                <ShowMore shown={kept.rows} total={reading.entries.length} onShow={showRows} />
              </Card>
            </>
          )
        }
      </Await>
    </Page>
  );
}

function extentOf({ entries, hasOlder }: Reading): string {
  return `${hasOlder ? "The newest " : ""}${plural(entries.length, "entry", "entries")}`;
}

const USUAL_DAYS = 30;
const MOST_DAYS = 366;

function Chart(props: Reading & { applied: Query; onOlder(): void }): JSX.Element {
  const { entries, hasOlder, applied, onOlder } = props;
  const byDay = useMemo(() => Map.groupBy(entries, ({ at }) => at.slice(0, 10)), [entries]);
  const found = [...byDay.keys()].map(Date.parse);
  const startOf = (time: string | number) => Date.parse(dayOf(time));
  const today = startOf(Date.now());
  const last = Math.max(Math.min(startOf(applied.to ?? today), today), ...found);
  // A day that has not been read must not look like one on which nothing happened.
  const first = Math.min(hasOlder ? last : startOf(applied.from ?? last - (USUAL_DAYS - 1) * DAY_MS), ...found);
  const length = (last - first) / DAY_MS + 1;
  const days = daysUpTo(last, Math.min(length, MOST_DAYS));
  const isPartial = (day: string) => hasOlder && Date.parse(day) === first;
  return (
    <DayChart
      title="By UTC day"
      legend={LEGEND}
      days={days}
      amountsOf={(day) => ({ ...NOTHING, ...tally(byDay.get(day) ?? [], seriesOf) })}
      describe={(day) => (isPartial(day) ? "at least " : "") + (summarize(byDay.get(day) ?? []) || "nothing")}
    >
      {(hasOlder || length > MOST_DAYS) && (
        <div class="spread extent" role="note">
          <span>
            {hasOlder &&
              `This counts only the newest ${count(entries.length)} entries, so its first day may have more. `}
            {length > MOST_DAYS && `Only the last ${MOST_DAYS} days are drawn.`}
          </span>
          {hasOlder && (
            <button type="button" onClick={onOlder}>
              Read older entries
            </button>
          )}
        </div>
      )}
      {entries.some((entry) => (entry.count ?? 1) > weightOf(entry)) && (
        <p class="small muted chart-note">A hook's rewrites, or suppressions, count once for each run and point.</p>
      )}
    </DayChart>
  );
}

/** Gives every column its series in one order. */
const NOTHING: Amounts = Object.fromEntries(Object.keys(LEGEND).map((series) => [series, 0]));

function Trials({ entries, hasOlder, applied }: Reading & { applied: Query }): JSX.Element | null {
  const byHook = Map.groupBy(
    entries.filter(({ enforced }) => !enforced),
    ({ hook }) => hook ?? "",
  );
  if (byHook.size === 0) return null;
  return (
    <Card
      title="Hooks that are not enforced"
      aside={hasOlder ? extentOf({ entries, hasOlder }) : <span class="wide-only">None of this had any effect</span>}
    >
      <ol class="stack trials">
        {[...byHook].map(([hook, ofHook]) => (
          <li key={hook} class="spread">
            <a class="text target" href={href("audit", undefined, { ...applied, hook, enforced: "false" })}>
              {hook}
            </a>
            <span class="muted">{summarize(ofHook)}</span>
          </li>
        ))}
      </ol>
    </Card>
  );
}

function Entry({ entry }: { entry: AuditEntry }): JSX.Element {
  const { at, hook, point, tool, reason, by, rules = {}, agent, user, runId } = entry;
  const decider = by === undefined ? entry.action === "approve" && "as remembered" : by && `by ${by}`;
  return (
    <li tabIndex={-1}>
      <span>
        <span class={`status ${seriesOf(entry)}`}>
          {verbOf(entry)}
          {(entry.count ?? 1) > 1 && ` × ${count(entry.count ?? 1)}`}
        </span>
      </span>
      <div class="what">
        <div class="controls">
          <strong>{hook ?? "A hook"}</strong>
          <code class="muted">{point}</code>
          {tool && <code class="chip">{visible(tool)}</code>}
          {Object.entries(rules).map(([rule, matches]) => (
            <code key={rule} class="chip">
              {rule} × {count(matches)}
            </code>
          ))}
          {decider && <span>{visible(decider)}</span>}
        </div>
        {reason && <p class="text">{visible(reason)}</p>}
      </div>
      <div class="source muted">{visible([agent, user].filter(Boolean).join(" · "))}</div>
      <time class="number muted" dateTime={at} title={at}>
        {when(at)}
      </time>
      <span class="number run">
        {runId ? (
          <a class="target" href={href("runs", runId)}>
            Inspect run
          </a>
        ) : (
          <span class="muted">No run</span>
        )}
      </span>
    </li>
  );
}

const COLUMNS: (keyof AuditEntry)[] = [
  "id",
  "at",
  "action",
  "hook",
  "point",
  "enforced",
  "agent",
  "user",
  "runId",
  "threadId",
  "tool",
  "reason",
  "by",
  "count",
  "rules",
];

/** Saves every entry that the filters match, or if any page fails, none. It stops when `address` changes. */
function useDownload(
  applied: Query,
  address: string,
): { read?: number; error?: Error; toggle(click: MouseEvent): void } {
  const { client } = useSession();
  const [job, setJob] = useState<{ controller?: AbortController; read?: number; error?: Error }>({});
  useEffect(() => () => job.controller?.abort(), [job.controller, address]);

  async function save(controller: AbortController): Promise<void> {
    const { signal } = controller;
    const parts: BlobPart[] = [BYTE_ORDER_MARK, csvLine(COLUMNS)];
    let cursor: string | undefined;
    let read = 0;
    do {
      setJob({ controller, read });
      const { data, nextCursor } = await client.listAudit({ ...applied, limit: 1000, cursor }, { signal });
      parts.push(new Blob(data.map((entry) => csvLine(COLUMNS.map((column) => entry[column])))));
      read += data.length;
      cursor = nextCursor ?? undefined;
    } while (cursor);
    saveFile(`audit-${dayOf(Date.now())}.csv`, parts);
  }

  function toggle({ detail }: MouseEvent): void {
    if (detail > 1) return;
    if (job.controller) job.controller.abort();
    else start();
  }

  function start(): void {
    const controller = new AbortController();
    save(controller).then(
      () => setJob({}),
      (error) => setJob(controller.signal.aborted ? {} : { error }),
    );
  }

  return { ...job, toggle };
}
