// A model provider on loopback that speaks all three protocols, and refuses what the real ones refuse.
// Its script gives a whole response, which is sent as it is, or streamed in small deltas if the request asks for that.
//
//   const provider = await startProvider(() => message([thinking("Hm."), { type: "text", text: "Hello" }]));
//   anthropic({ baseUrl: provider.baseUrl, model: "mock", apiKey: "made-up" });

import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { chat } from "./provider/chat.ts";
import { messages } from "./provider/messages.ts";
import { responses } from "./provider/responses.ts";
import type { Json } from "./provider/wire.ts";
import { frame } from "./upstream.ts";

export { completion, toolCall } from "./provider/chat.ts";
export { message, thinking, toolUse } from "./provider/messages.ts";
export { customToolCall, functionCall, outputMessage, reasoning, response } from "./provider/responses.ts";
export type { Json } from "./provider/wire.ts";

const WIRES = { messages, responses, chat };

export type Protocol = keyof typeof WIRES;

export const PATHS: Record<Protocol, string> = {
  messages: "/v1/messages",
  responses: "/v1/responses",
  chat: "/v1/chat/completions",
};

export interface ProviderRequest {
  protocol: Protocol;
  /** With its query. */
  path: string;
  headers: IncomingHttpHeaders;
  body: Json;
  /** The body as it came. */
  text: string;
}

/** Sent in place of a response, even where a stream was asked for. */
export interface HttpError {
  status: number;
  headers?: Record<string, string>;
  /** The default is an error in the protocol's form. */
  body?: unknown;
}

/** Gives a Message, a Response or a ChatCompletion, or an error. `index` is the request's place in `requests`. */
export type ProviderScript = (request: ProviderRequest, index: number) => Json | HttpError | Promise<Json | HttpError>;

export interface ProviderOptions {
  /** How many characters a delta has. The default is 5. */
  deltaLength?: number;
  /** With `false`, no request is refused. */
  check?: boolean;
}

export interface Provider {
  origin: string;
  /** Ends in `/v1`. */
  baseUrl: string;
  /** Every request for a response, the refused ones too. */
  requests: ProviderRequest[];
  /** Why each refused request was refused. The script is not asked about those. */
  refusals: string[];
  /** The requests to any other route, which get 404. */
  strays: Pick<ProviderRequest, "path" | "headers" | "text">[];
  close(): Promise<void>;
}

export async function startProvider(script: ProviderScript, options: ProviderOptions = {}): Promise<Provider> {
  const { deltaLength = 5, check = true } = options;
  const requests: ProviderRequest[] = [];
  const refusals: string[] = [];
  const strays: Provider["strays"] = [];
  const given: Json[] = [];
  const delta = new RegExp(`.{1,${deltaLength}}`, "gsu");
  const cut = (whole: string) => whole.match(delta) ?? [];

  async function handle(req: IncomingMessage, res: ServerResponse) {
    const json = (status: number, body: unknown, headers = {}) =>
      res.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
    const arrived = { path: req.url ?? "", headers: req.headers, text: await text(req) };
    const protocol = (Object.keys(PATHS) as Protocol[]).find((name) => PATHS[name] === arrived.path.split("?")[0]);
    if (!protocol || req.method !== "POST") {
      strays.push(arrived);
      return json(404, messages.error(404, "Not found"));
    }

    const wire = WIRES[protocol];
    const request = { protocol, ...arrived, body: JSON.parse(arrived.text) };
    const index = requests.push(request) - 1;
    const [refusal] = check ? wire.faults(request.body, given, request.headers) : [];
    if (refusal) {
      refusals.push(refusal);
      return json(400, wire.error(400, refusal));
    }

    const reply = await script(request, index);
    if (typeof reply.status === "number") {
      return json(reply.status, reply.body ?? wire.error(reply.status, `status ${reply.status}`), reply.headers);
    }
    const whole = { model: request.body.model, ...reply };
    given.push(whole);
    if (!request.body.stream) return json(200, whole);
    res.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of wire.stream(whole, cut, request.body)) res.write(frame(event));
    res.end();
  }

  const server = createServer((req, res) =>
    handle(req, res).catch((error) => {
      refusals.push(`The mock failed: ${error.stack}`);
      res.destroy();
    }),
  );
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    origin,
    baseUrl: `${origin}/v1`,
    requests,
    refusals,
    strays,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}
