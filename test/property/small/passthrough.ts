// Under passthrough, a request and a reply come out as they went in, but for their secrets.

import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Anthropic from "@anthropic-ai/sdk";
import { anthropic, type Config, type Hook, mask, openaiCompatible, openaiResponses, redact } from "hookline";
import { sqliteStore } from "hookline/sqlite";
import OpenAI from "openai6";
import * as mock from "../../support/provider.ts";
import type { Random } from "../../support/random.ts";
import { SECRETS } from "../../support/secrets.ts";
import { QUESTIONS, REPLIES } from "./replies.ts";
import { REQUESTS } from "./requests.ts";
import { withServer } from "./serve.ts";
import type { Property } from "./small.ts";
import { differences, drawing } from "./wire-json.ts";

type Json = mock.Json;

const ADDRESS = "ada.lovelace@corp-mail.com";
const TOKEN = SECRETS["github-token"];

const MODELS = { chat: openaiCompatible, responses: openaiResponses, messages: anthropic };
const PROTOCOLS = Object.keys(MODELS) as mock.Protocol[];

const YES = {
  chat: mock.completion({ content: "Yes." }),
  responses: mock.response([mock.outputMessage("Yes.")]),
  messages: mock.message([{ type: "text", text: "Yes." }]),
};

const guards = () => [mask({ files: "pass", spread: "strong" }), redact({ keepSent: true })];

/** It hands back a copy of all that it is given, as a hook does that finds nothing to change. */
const COPIER: Hook = {
  name: "copier",
  beforeInbound: (request) => ({ request: structuredClone(request) }),
  beforeRun: (setup) => structuredClone(setup),
  transformContext: (messages) => structuredClone(messages),
  aroundModel: (request, next) => next({ ...request, messages: structuredClone(request.messages) }),
};

const HOOKS = { none: () => [], copier: () => [COPIER], guards };

interface Drawn {
  protocol: mock.Protocol;
  json: Json;
  stream: boolean;
  hooks: keyof typeof HOOKS;
  transcript: "always" | "on-request";
  deltaLength: number;
}

function drawFrom(makers: typeof REQUESTS, secrets: string[] = []) {
  return (random: Random): Drawn => {
    const { pick, chance } = random;
    const protocol = pick(PROTOCOLS);
    return {
      protocol,
      json: makers[protocol](drawing(random, secrets)),
      stream: chance(0.5),
      hooks: secrets.length > 0 ? "guards" : pick(["none", "copier", "guards"]),
      transcript: pick(["always", "on-request"]),
      deltaLength: pick([1, 7, 1000]),
    };
  };
}

/** Runs `use` on a gateway whose provider always gives `reply`. */
async function withGateway(
  { protocol, hooks, transcript, deltaLength }: Drawn,
  reply: Json,
  use: (url: string, provider: mock.Provider) => Promise<void>,
  store?: Config["store"],
): Promise<void> {
  const provider = await mock.startProvider(() => reply, { check: false, deltaLength });
  const model = MODELS[protocol]({ model: "m", baseUrl: provider.baseUrl });
  const accepts = [
    "instructions",
    "settings",
    "model",
    "tools",
    "output",
    "files",
    "passthrough",
    "hostedTools",
  ] as const;
  const agents = { gateway: { model, models: { m: model }, accepts: [...accepts], transcript } };
  try {
    await withServer({ agents, hooks: HOOKS[hooks](), store }, ({ url }) => use(url, provider));
  } finally {
    await provider.close();
  }
}

/** What the provider gets for a request, without the streaming fields. */
async function sendUp(drawn: Drawn): Promise<Json> {
  const { protocol, json, stream } = drawn;
  let got: Json;
  await withGateway(drawn, YES[protocol], async (url, { requests }) => {
    const body = JSON.stringify({ ...json, stream });
    const response = await fetch(url + mock.PATHS[protocol], { method: "POST", body });
    const text = await response.text();
    assert(response.ok && requests.length === 1, text);
    const { stream: _, stream_options: __, ...rest } = requests[0]!.body;
    got = rest;
  });
  return got;
}

function assertSame(got: Json, expected: Json): void {
  const found = differences(got, expected);
  assert(found.length === 0, found.slice(0, 3).join("\n  "));
}

export const requestsUp: Property<Drawn> = {
  draw: drawFrom(REQUESTS),
  check: async (drawn) => assertSame(await sendUp(drawn), drawn.json),
};

export const maskedRequests: Property<Drawn> = {
  draw: drawFrom(REQUESTS, [ADDRESS, TOKEN]),
  async check(drawn) {
    const got = await sendUp(drawn);
    const withoutTools = ({ tools: _, tool_choice: __, ...rest }: Json) => rest;
    const items = Array.isArray(got.input) && drawn.protocol === "responses" ? got.input : undefined;
    const input = items?.map((item: Json) => (item.type === "additional_tools" ? withoutTools(item) : item));
    const masked = { ...withoutTools(got), ...(input && { input }) };
    assertSame(masked, JSON.parse(JSON.stringify(masked).replaceAll(ADDRESS, "?").replaceAll(TOKEN, "?")));

    const restored = JSON.stringify(got).replace(/<([A-Z_]+)_[\da-f]+>/g, (_, rule) =>
      rule === "EMAIL" ? ADDRESS : TOKEN,
    );
    assertSame(JSON.parse(restored), drawn.json);
  },
};

/** What a protocol's own SDK makes of the reply at `url`, and every byte of it. */
async function receive({ protocol, stream }: Drawn, url: string): Promise<{ reply: Json; bytes: string }> {
  let bytes = "";
  async function recording(...request: Parameters<typeof fetch>): Promise<Response> {
    const response = await fetch(...request);
    bytes = await response.text();
    return new Response(bytes, response);
  }
  const options = { apiKey: "made-up", maxRetries: 0, fetch: recording };
  const { messages } = new Anthropic({ ...options, baseURL: url });
  const { chat, responses } = new OpenAI({ ...options, baseURL: `${url}/v1` });
  const body = QUESTIONS[protocol];
  const streamed = {
    messages: () => messages.stream(body).finalMessage(),
    chat: () => chat.completions.stream({ ...body, stream_options: { include_usage: true } }).finalChatCompletion(),
    responses: () => responses.stream(body).finalResponse(),
  };
  const reply = await (stream
    ? streamed[protocol]()
    : { messages, chat: chat.completions, responses }[protocol].create(body));
  const json = JSON.parse(JSON.stringify(reply));
  // The SDK keeps only the last piece of a field that it does not know, and a filter may cut the pieces elsewhere.
  const message = stream && json.choices?.[0].message;
  for (const field of ["reasoning_content", "reasoning"].filter((one) => message?.[one])) {
    const chunks = bytes.match(/(?<=^data: )\{.*/gm)!.map((data) => JSON.parse(data));
    message[field] = chunks.map(({ choices }) => choices[0]?.delta[field] ?? "").join("");
  }
  return { reply: json, bytes };
}

export const repliesDown: Property<Drawn> = {
  draw: drawFrom(REPLIES),
  check: (drawn) =>
    withGateway(drawn, drawn.json, async (url, { origin }) => {
      const [{ reply }, straight] = [await receive(drawn, url), await receive(drawn, origin)];
      // The mock's Response does not repeat the request's fields, as a real one does.
      const stated = Object.entries(reply).filter(([key]) => drawn.protocol !== "responses" || key in straight.reply);
      assertSame(Object.fromEntries(stated), straight.reply);
    }),
};

/** The mock or an SDK could not read a reply with a secret in these. */
const STRUCTURE = /^(?:type|role|object|status|arguments)$/;

export const redactedReplies: Property<Drawn> = {
  draw(random) {
    const drawn = drawFrom(REPLIES, [TOKEN])(random);
    // It also takes the place of ids, names, signatures and reasons.
    const plant = (key: string, value: unknown) =>
      typeof value === "string" && !STRUCTURE.test(key) && random.chance(0.1) ? TOKEN : value;
    return { ...drawn, json: JSON.parse(JSON.stringify(drawn.json), plant) };
  },
  async check(drawn) {
    const folder = mkdtempSync(join(tmpdir(), "hookline-"));
    async function use(url: string): Promise<void> {
      const { reply, bytes } = await receive(drawn, url);
      assertSame(reply, JSON.parse(JSON.stringify(reply).replaceAll(TOKEN, "?")));
      assert(!bytes.includes(TOKEN), "the stream has the secret");
    }
    try {
      await withGateway(drawn, drawn.json, use, sqliteStore(join(folder, "db")));
      assert(!readdirSync(folder).some((name) => readFileSync(join(folder, name)).includes(TOKEN)), "it was stored");
    } finally {
      rmSync(folder, { recursive: true });
    }
  },
};
