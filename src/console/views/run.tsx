import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Run, RunSummary } from "../../schema/runs.ts";
import type { HookTrace, Span } from "../../schema/trace.ts";
import { splitItems } from "../entries.ts";
import { costOf, count, duration, elapsed, isOpen, tokens, when } from "../format.ts";
import { type LiveRun, type LoggedFrame, useLiveRun } from "../live-run.ts";
import { useLoad } from "../load.ts";
import { useApprovalCards } from "../parts/approval.tsx";
import { Decided, RunNotices, RunStatus } from "../parts/outcome.tsx";
import { StepButton } from "../parts/paging.tsx";
import { RunInput, RunReply } from "../parts/transcript.tsx";
import { Await, Card, ErrorNotice, Fact, Notice, Page, Select, Status } from "../parts/ui.tsx";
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
      {isOpen(run) && <ErrorNotice error={error} />}
      <RunNotices live={live} />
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
          <RunInput messages={input} />
          <RunReply live={live} />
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

/** `partial` if some of what the run did was lost. */
function Facts({ live: { run, error }, partial }: { live: LiveRun; partial: boolean }): JSX.Element {
  const { usage } = run;
  const ofWhich = [
    usage.cachedInputTokens && `${count(usage.cachedInputTokens)} cached`,
    usage.reasoningTokens && `${count(usage.reasoningTokens)} reasoning`,
    usage.estimated && "partly estimated",
  ].filter(Boolean);
  const hasTokens = usage.inputTokens + usage.outputTokens > 0;
  const runLink = (id: string | null | undefined) =>
    id && (
      <a href={href("runs", id)}>
        <code>{id}</code>
      </a>
    );
  return (
    <dl class="card facts">
      <Fact name="Status">
        <RunStatus run={run} stale={error} />
        {run.stopReason === "hook" && <span class="small muted"> by a hook</span>}
      </Fact>
      <Fact name="Agent">
        {run.agent} <span class="muted">· {run.mode}</span>
      </Fact>
      <Fact name="Model">{run.model}</Fact>
      <Fact name="User">{run.user && <a href={href("runs", undefined, { user: run.user })}>{run.user}</a>}</Fact>
      <Fact name="Started">{when(run.createdAt)}</Fact>
      <Fact name="Duration">{duration(elapsed(run))}</Fact>
      <Fact name="Tokens">
        {partial && !hasTokens ? "unknown" : `${partial ? "at least " : ""}${tokens(usage)}`}
        <div class="small muted">{ofWhich.join(" · ")}</div>
      </Fact>
      <Fact name="Cost">{costOf(usage, partial) ?? (hasTokens && <span class="muted">unknown</span>)}</Fact>
      <Fact name="Thread">
        <a href={href("runs", undefined, { threadId: run.threadId })}>
          <code>{run.threadId}</code>
        </a>
      </Fact>
      <Fact name="Parent">{runLink(run.parentRunId)}</Fact>
      <Fact name="Replaced by">{runLink(run.replacedBy)}</Fact>
    </dl>
  );
}

interface TimelineProps {
  run: RunSummary;
  spans: readonly Span[];
  partial: boolean;
}

function Timeline({ run, spans, partial }: TimelineProps): JSX.Element {
  const tools = useSession().agents.find(({ name }) => name === run.agent)?.tools;
  const isSubAgent = (tool: string) => tools?.some(({ name, agent }) => name === tool && agent);
  const endOf = ({ startMs, ms, waitedMs = 0 }: Span) => startMs + waitedMs + (ms ?? 0);
  const total = spans.reduce((end, span) => Math.max(end, endOf(span)), elapsed(run) || 1);
  const share = (ms: number) => `${(100 * ms) / total}%`;
  // A bar is never narrower than 4px, and one that begins at the very end must still be on its track.
  const bar = (kind: string, from: number, ms: number) => (
    <span class={`bar ${kind}`} style={{ left: `min(${share(from)}, 100% - 4px)`, width: share(ms) }} />
  );
  const unfinished = { running: "…", paused: "waiting" }[run.status as string] ?? (partial ? "unknown" : "cut short");
  return (
    <Card title="Timeline">
      {spans.length === 0 && <p class="none">{partial ? "It was lost with the server." : "No step was published."}</p>}
      <ol class="timeline">
        {spans.map((span) => {
          const { startMs, ms, waitedMs = 0 } = span;
          const length = ms === null ? total - startMs : ms + waitedMs;
          const waits = ms === null && run.status === "paused" && span.type === "tool";
          return (
            <li key={span.type === "step" ? span.step : span.callId} data-span={span.type}>
              <span class="text">{span.type === "step" ? `Step ${span.step}` : <code>{span.name}</code>}</span>
              <span class="track">
                {bar(waits ? "waited" : ms === null ? "unfinished" : "", startMs, length)}
                {waitedMs > 0 && bar("waited", waitBegan(span, spans), waitedMs)}
              </span>
              <span class="number">{ms === null ? unfinished : duration(ms)}</span>
              <span class="number muted">
                <SpanResult span={span} />
              </span>
              {span.type === "tool" && (waitedMs > 0 || span.runId) && (
                <span class="controls small muted detail">
                  {waitedMs > 0 && <span>after waiting {duration(waitedMs)}</span>}
                  {span.runId && (
                    <a href={href("runs", span.runId)}>
                      {isSubAgent(span.name) ? "Sub-agent's run" : "The call's own run"}
                    </a>
                  )}
                </span>
              )}
            </li>
          );
        })}
      </ol>
      {!isOpen(run) && <OtherTokens run={run} spans={spans} />}
    </Card>
  );
}

/** When a span's wait began. A step's wait begins with that of its first waiting call, after the model has answered. */
function waitBegan(span: Span, spans: readonly Span[]): number {
  const call = spans.find(({ type, startMs, waitedMs }) => type === "tool" && waitedMs && startMs >= span.startMs);
  return (call ?? span).startMs;
}

function SpanResult({ span }: { span: Span }): JSX.Element {
  const shown = span.type === "step" ? span.usage && tokens(span.usage) : span.status && <Status value={span.status} />;
  const cost = span.type === "step" && span.usage && costOf(span.usage);
  return (
    <>
      {shown ?? (span.ms !== null && "not shown")}
      {cost && ` · ${cost}`}
    </>
  );
}

/** The tokens in the run's total that no step above accounts for, shown so that the figures add up. */
function OtherTokens({ run, spans }: Omit<TimelineProps, "partial">): JSX.Element | null {
  let { inputTokens, outputTokens } = run.usage;
  const steps = spans.filter((span) => span.type === "step");
  for (const { usage } of steps) {
    inputTokens -= usage?.inputTokens ?? 0;
    outputTokens -= usage?.outputTokens ?? 0;
  }
  if (inputTokens + outputTokens <= 0) return null;
  return (
    <footer class="spread muted">
      <span>Sub-agents, summaries and any steps with no count above</span>
      <span class="number">{tokens({ inputTokens, outputTokens })}</span>
    </footer>
  );
}

const COUNTS = ["calls", "rewrites", "suppressions", "decisions", "failures"] as const;

/** These run for every delta, so only a sample of their calls is timed. */
const SAMPLED = ["onText", "onEvent"];

function HookTraceTable({ hooks, partial }: { hooks: readonly HookTrace[]; partial: boolean }): JSX.Element {
  return (
    <Card title="What the hooks did">
      {hooks.length === 0 ? (
        <p class="none">{partial ? "What they did was lost with the server." : "No hook was called."}</p>
      ) : (
        <table class="trace">
          <thead>
            <tr>
              <th>Hook</th>
              <th>Point</th>
              {[...COUNTS, "time"].map((name) => (
                <th key={name} class="number">
                  {name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {hooks.map((hook) => (
              <HookRow key={`${hook.point} ${hook.name}`} hook={hook} />
            ))}
          </tbody>
        </table>
      )}
      {hooks.some(({ enforced }) => enforced === false) && (
        <footer class="spread muted">
          A hook that is not enforced had no effect. Its counts are what it would have done.
        </footer>
      )}
    </Card>
  );
}

function HookRow({ hook }: { hook: HookTrace }): JSX.Element {
  return (
    <tr data-enforced={hook.enforced}>
      <th scope="row">
        <div class="controls">
          {hook.name}
          {hook.enforced === false && <span class="chip trial">not enforced</span>}
          {Object.entries(hook.matches ?? {}).map(([rule, matches]) => (
            <code
              key={rule}
              class="chip"
              title={hook.point === "aroundModel" ? "Masked by this rule" : "Matches of this rule"}
            >
              {rule} × {count(matches)}
            </code>
          ))}
          {Object.entries(hook.restorations ?? {}).map(([tool, restored]) => (
            <code key={`to ${tool}`} class="chip" title="Real values restored into calls of this tool">
              → {tool} × {count(restored)}
            </code>
          ))}
          {hook.failure && <span class="chip failure">{hook.failure}</span>}
        </div>
      </th>
      <td>
        <code class="muted">{hook.point}</code>
      </td>
      {COUNTS.map((name) => (
        <td key={name} class={hook[name] === 0 ? "number zero" : "number"} data-count={name}>
          <span>{count(hook[name])}</span>
        </td>
      ))}
      <td class="number muted">
        {SAMPLED.includes(hook.point) && hook.ms >= 0.01 && <abbr title="Estimated from a sample">≈ </abbr>}
        {duration(hook.ms)}
      </td>
    </tr>
  );
}

const FRAMES_PER_PAGE = 50;

/** A page at a time, so the cost of drawing does not grow with the run. */
function Frames({ frames }: { frames: readonly LoggedFrame[] }): JSX.Element {
  const [{ type, start }, setView] = useState({ type: "", start: 0 });
  const types = useMemo(() => [...new Set(frames.map(({ frame }) => frame.type))], [frames.length]);
  const chosen = type ? frames.filter(({ frame }) => frame.type === type) : frames;
  const end = Math.min(start + FRAMES_PER_PAGE, chosen.length);
  const last = Math.floor((chosen.length - 1) / FRAMES_PER_PAGE) * FRAMES_PER_PAGE;
  const turn = (name: string, to: number) => (
    <StepButton isAtEnd={to < 0 || to > last || to === start} onClick={() => setView({ type, start: to })}>
      {name}
    </StepButton>
  );
  return (
    <Card
      title="Frames"
      aside={
        <Select label="Type" any="any" value={type} options={types} onChange={(type) => setView({ type, start: 0 })} />
      }
    >
      <ol class="frames">
        {chosen.slice(start, end).map((numbered) => (
          <FrameRow key={numbered.id} {...numbered} />
        ))}
      </ol>
      <footer class="spread">
        <span class="muted">
          {end > 0 ? `${count(start + 1)}–${count(end)} of ${count(chosen.length)}` : "None yet"}
        </span>
        {last > 0 && (
          <div class="controls">
            {turn("First", 0)}
            {turn("Previous", start - FRAMES_PER_PAGE)}
            {turn("Next", start + FRAMES_PER_PAGE)}
            {turn("Last", last)}
          </div>
        )}
      </footer>
    </Card>
  );
}

function FrameRow({ id, frame, discarded }: LoggedFrame): JSX.Element {
  const [open, setOpen] = useState(false);
  const { type, ...fields } = frame;
  const preview = useMemo(() => JSON.stringify(fields).slice(0, 200), [frame]);
  return (
    <li>
      <details onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>
          <span class="number muted">{id}</span>
          <span data-type={type}>{type}</span>
          <span class="clip muted">
            {discarded && <span class="chip discarded">discarded</span>}
            {discarded ? <del>{preview}</del> : preview}
          </span>
        </summary>
        {open && <pre>{JSON.stringify(frame, null, 2)}</pre>}
      </details>
    </li>
  );
}
