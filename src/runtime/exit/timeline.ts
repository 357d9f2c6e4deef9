import type { RunEvent } from "../../schema/events.ts";
import type { Span } from "../../schema/trace.ts";

/** Times the steps and calls that clients were shown. It reveals nothing else that they were not, except when one ended. */
export class Timeline {
  readonly #origin: number;
  readonly #spans = new Map<number | string, Span>();

  /** With `pausedAt`, the time since then is the unfinished spans' waiting rather than their work. */
  constructor(origin: number, spans: readonly Span[], pausedAt: number | null) {
    this.#origin = origin;
    for (const span of spans) {
      const waited = span.ms === null && pausedAt !== null;
      this.#begin(waited ? { ...span, waitedMs: (span.waitedMs ?? 0) + Date.now() - pausedAt } : { ...span });
    }
  }

  /** `shown` is the event as published, or null if a hook suppressed or hid it. */
  add(raw: RunEvent, shown: RunEvent | null): void {
    if (shown?.type === "step.start") {
      this.#begin({ type: "step", step: shown.step, startMs: this.#now(), ms: null, usage: null });
    } else if (shown?.type === "tool.call") {
      const { callId, name } = shown;
      this.#begin({ type: "tool", callId, name, startMs: this.#now(), ms: null, status: null });
    } else if (raw.type === "step.end") {
      this.#end(raw.step, { usage: shown?.type === raw.type ? shown.usage : null });
    } else if (raw.type === "tool.result") {
      this.#end(raw.callId, { status: shown?.type === raw.type ? shown.status : null });
    }
  }

  /** Notes the run of the sub-agent that a call started. */
  link(callId: string, runId: string): void {
    const span = this.#spans.get(callId);
    if (span?.type === "tool") span.runId = runId;
  }

  spans(): Span[] {
    return [...this.#spans.values()].map((span) => ({ ...span }));
  }

  #begin(span: Span): void {
    this.#spans.set(span.type === "step" ? span.step : span.callId, span);
  }

  #end(key: number | string, outcome: object): void {
    const span = this.#spans.get(key);
    if (span) Object.assign(span, outcome, { ms: Math.max(0, this.#now() - span.startMs - (span.waitedMs ?? 0)) });
  }

  #now(): number {
    return Date.now() - this.#origin;
  }
}
