// What the peers and floors share: one route, and the same three hooks as ../hookline.config.ts.
import { Hono } from "hono";
import type { Message } from "../history.ts";

export const BASE_URL = `http://127.0.0.1:${process.env.UPSTREAM_PORT}/v1`;
export const SSE = { "content-type": "text/event-stream", "cache-control": "no-cache" };

export interface Run {
  model: string;
  /** Only in the `turn` job. The last is the question. */
  messages?: Message[];
}

export interface Event {
  type: string;
  text?: string;
  [field: string]: unknown;
}

/** Rewrite, suppress, count. Gives null for a suppressed event. */
export function hookChain(): (event: Event) => Event | null {
  const state = { count: 0 };
  const hooks: ((event: Event) => Event | null)[] = [
    (e) => (e.type === "text" ? { ...e, text: e.text!.toUpperCase() } : e),
    (e) => (e.type === "step-start" ? null : e),
    (e) => {
      state.count++;
      return e;
    },
  ];
  return (event) => {
    let current: Event | null = event;
    for (let i = 0; current && i < hooks.length; i++) current = hooks[i]!(current);
    return current;
  };
}

export const frame = (event: unknown) => `data: ${JSON.stringify(event)}\n\n`;

/** One write per item, pulled at the client's pace. An empty string writes nothing. */
export function respond<T>(source: AsyncIterable<T>, render: (item: T) => string): Response {
  const items = source[Symbol.asyncIterator]();
  const encoder = new TextEncoder();
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      for (;;) {
        const { done, value } = await items.next();
        if (done) return controller.close();
        const text = render(value);
        if (text) return controller.enqueue(encoder.encode(text));
      }
    },
    cancel: () => void items.return?.().catch(() => {}),
  });
  return new Response(body, { headers: SSE });
}

export function serve(handler: (run: Run, signal: AbortSignal) => Response | Promise<Response>) {
  const app = new Hono()
    .get("/healthz", (c) => c.text("ok"))
    .post("/stream", async (c) => handler(await c.req.json<Run>(), c.req.raw.signal));
  Bun.serve({ hostname: "127.0.0.1", port: Number(process.env.PORT), idleTimeout: 0, fetch: app.fetch });
}
