import type { JSX } from "preact";
import type { RunSummary } from "../../schema/runs.ts";
import type { Span } from "../../schema/trace.ts";
import { duration, elapsed, isOpen, tokens } from "../format.ts";
import { href } from "../route.ts";
import { Card } from "./layout.tsx";
import { Status } from "./states.tsx";

interface Props {
  run: RunSummary;
  spans: readonly Span[];
  partial: boolean;
}

export function Timeline({ run, spans, partial }: Props): JSX.Element {
  const endOf = ({ startMs, ms, waitedMs = 0 }: Span) => startMs + waitedMs + (ms ?? 0);
  const total = spans.reduce((end, span) => Math.max(end, endOf(span)), elapsed(run) || 1);
  const share = (ms: number) => `${(100 * ms) / total}%`;
  const bar = (kind: string, from: number, ms: number) => (
    <span class={`bar ${kind}`} style={{ left: share(from), width: share(ms) }} />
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
              <span class="clip">{span.type === "step" ? `Step ${span.step}` : <code>{span.name}</code>}</span>
              <span class="track">
                {bar(waits ? "waited" : ms === null ? "unfinished" : "", startMs, length)}
                {waitedMs > 0 && bar("waited", waitBegan(span, spans), waitedMs)}
              </span>
              <span class="number">{ms === null ? unfinished : duration(ms)}</span>
              <span class="number muted">
                <Result span={span} />
              </span>
              {span.type === "tool" && (waitedMs > 0 || span.runId) && (
                <span class="controls small muted detail">
                  {waitedMs > 0 && <span>after waiting {duration(waitedMs)}</span>}
                  {span.runId && <a href={href("runs", span.runId)}>Sub-agent's run</a>}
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

/** A step waits when its calls do, which is after the model has answered. */
function waitBegan(span: Span, spans: readonly Span[]): number {
  const call = spans.find(({ type, startMs, waitedMs }) => type === "tool" && waitedMs && startMs >= span.startMs);
  return (call ?? span).startMs;
}

function Result({ span }: { span: Span }): JSX.Element {
  const shown = span.type === "step" ? span.usage && tokens(span.usage) : span.status && <Status value={span.status} />;
  return <>{shown ?? (span.ms !== null && "not shown")}</>;
}

/** What the run's total has beyond the steps above, so that the figures add up. */
function OtherTokens({ run, spans }: Omit<Props, "partial">): JSX.Element | null {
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
