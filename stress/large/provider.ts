// The mock model, which speaks over HTTP, and the replies that a case can give it.

import { setTimeout as sleep } from "node:timers/promises";

const frame = (value: object) => `data: ${JSON.stringify(value)}\n\n`;
const END = "data: [DONE]\n\n";

/** One frame of a reply in Chat Completions. */
export const delta = (delta: object): string => frame({ choices: [{ delta }] });

function pieces(text: string, make: (piece: string) => object): string {
  const count = Math.ceil(text.length / 50_000);
  return Array.from({ length: count }, (_, i) => delta(make(text.slice(i * 50_000, (i + 1) * 50_000)))).join("");
}

export const says = (text: string): string => pieces(text, (content) => ({ content }));

/** A call to the tool for each input. A string is the arguments as they stand. */
export function calls(name: string, ...inputs: (object | string)[]): string {
  const frames = inputs.map((input, index) => {
    const text = typeof input === "string" ? input : JSON.stringify(input);
    const opening = delta({ tool_calls: [{ index, id: `c${index}`, function: { name } }] });
    return opening + pieces(text, (piece) => ({ tool_calls: [{ index, function: { arguments: piece } }] }));
  });
  return frames.join("");
}

/** The frames of a reply, or a way to make them from the body of the request. */
export type Reply = string | ((request: string) => string);

export const DONE = "Done.";
export const STEADY_WORDS = Array.from({ length: 10 }, (_, i) => `word${i} `);

const OTHER_DIALECTS: Record<string, object[]> = {
  messages: [
    { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
    { type: "content_block_delta", index: 0, delta: { type: "text_delta", text: DONE } },
    { type: "message_delta", delta: { stop_reason: "end_turn" } },
    { type: "message_stop" },
  ],
  responses: [
    { type: "response.output_item.added", item: { type: "message" } },
    { type: "response.output_text.delta", delta: DONE },
    { type: "response.completed", response: {} },
  ],
};

async function* steady() {
  for (const word of STEADY_WORDS) yield await sleep(100, says(word));
  yield END;
}

/** Gives the `replies` in turn, and then `DONE`. `heard` is the last request. */
export function startProvider() {
  const script = { replies: [] as Reply[], heard: "" };
  const headers = { "content-type": "text/event-stream" };
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    idleTimeout: 0,
    maxRequestBodySize: 2 ** 30,
    async fetch(request) {
      const [, path = "", route] = new URL(request.url).pathname.split("/");
      const body = await request.text();
      if (path === "steady") return new Response(steady() as never, { headers });
      script.heard = body;
      if (route === "embeddings") return new Response(script.replies.shift() as string);
      const reply = OTHER_DIALECTS[path]?.map(frame).join("") ?? script.replies.shift() ?? says(DONE);
      return new Response((typeof reply === "string" ? reply : reply(body)) + (path === "chat" ? END : ""), {
        headers,
      });
    },
  });
  return { script, url: server.url.href, stop: () => server.stop(true) };
}

export type Provider = ReturnType<typeof startProvider>;
