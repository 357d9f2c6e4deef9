import type { RunEvent } from "../../schema/events.ts";
import type { Span } from "../../schema/trace.ts";

/** Times steps and tools from the events that clients are shown, so that it reveals nothing that they do not. */
export class Timeline {
  readonly #origin: number;
  readonly #spans: Span[];
  readonly #open = new Map<number | string, Span>();

  constructor(origin: number, spans: readonly Span[]) {
    this.#origin = origin;
    this.#spans = [];
    for (const span of spans) this.#begin({ ...span });
  }

  add(event: RunEvent): void {
    if (event.type === "step.start") {
      this.#begin({ type: "step", step: event.step, startMs: this.#now(), ms: null, usage: null });
    } else if (event.type === "tool.call") {
      this.#begin({
        type: "tool",
        callId: event.callId,
        name: event.name,
        startMs: this.#now(),
        ms: null,
        status: null,
      });
    } else if (event.type === "step.end") {
      this.#end(event.step, { usage: event.usage });
    } else if (event.type === "tool.result") {
      this.#end(event.callId, { status: event.status });
    }
  }

  spans(): Span[] {
    return this.#spans.map((span) => ({ ...span }));
  }

  #begin(span: Span): void {
    this.#spans.push(span);
    this.#open.set(span.type === "step" ? span.step : span.callId, span);
  }

  #end(key: number | string, outcome: object): void {
    const span = this.#open.get(key);
    if (span) Object.assign(span, outcome, { ms: this.#now() - span.startMs });
  }

  #now(): number {
    return Date.now() - this.#origin;
  }
}
