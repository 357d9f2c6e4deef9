import type { JSX } from "preact";
import type { RunSummary } from "../../schema/runs.ts";
import type { Span } from "../../schema/trace.ts";
import { duration, elapsed, isOpen, tokens } from "../format.ts";
import { Card } from "./layout.tsx";
import { Status } from "./states.tsx";

export function Timeline({ run, spans }: { run: RunSummary; spans: readonly Span[] }): JSX.Element {
  const total = spans.reduce((end, { startMs, ms }) => Math.max(end, startMs + (ms ?? 0)), elapsed(run) || 1);
  const share = (ms: number) => `${(100 * ms) / total}%`;
  return (
    <Card title="Timeline">
      {spans.length === 0 && <p class="none">No step has begun.</p>}
      <ol class="timeline">
        {spans.map((span) => (
          <li key={span.type === "step" ? span.step : span.callId} data-span={span.type}>
            <span class="clip">{span.type === "step" ? `Step ${span.step}` : <code>{span.name}</code>}</span>
            <span class="track">
              <span
                class={span.ms === null ? "bar unfinished" : "bar"}
                style={{ left: share(span.startMs), width: share(span.ms ?? total - span.startMs) }}
              />
            </span>
            <span class="number">{span.ms === null ? (isOpen(run) ? "…" : "cut short") : duration(span.ms)}</span>
            <span class="number muted">
              {span.type === "step" ? span.usage && tokens(span.usage) : span.status && <Status value={span.status} />}
            </span>
          </li>
        ))}
      </ol>
    </Card>
  );
}
