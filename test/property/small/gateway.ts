import assert from "node:assert/strict";
import { type Hook, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";
import type { Random } from "../../support/random.ts";
import { ROUTES } from "../case.ts";
import { cut } from "../model.ts";
import { framesOf, PROTOCOLS, type Said } from "../routes.ts";
import { withServer } from "./serve.ts";
import type { Property } from "./small.ts";

const CLAIMS = [
  {},
  { team: "hr" },
  { team: "sales" },
  { team: ["hr"] },
  { team: "hr", level: 2 },
  { org: { team: "hr" } },
];

function drawResends({ below, chance, pick }: Random) {
  return {
    route: pick(ROUTES),
    stream: chance(0.5),
    refusal: pick(["block", "respond", "output"] as const),
    /** One user sends the same history under each of these claims in turn. */
    requests: Array.from({ length: 3 + below(3) }, () => {
      const claims = below(CLAIMS.length);
      return { claims: CLAIMS[claims]!, isAllowed: claims % 2 === 1 };
    }),
  };
}

export const resentResults: Property<ReturnType<typeof drawResends>> = {
  draw: drawResends,
  async check({ route, stream, refusal, requests }) {
    const allowed = new Set(requests.flatMap(({ claims, isAllowed }) => (isAllowed ? JSON.stringify(claims) : [])));
    const afterTool = (_call, _result, { auth }) =>
      allowed.has(JSON.stringify(auth.claims)) ? undefined : { [refusal]: "Not yours" };
    const model = scriptedModel(() => "Yes.");
    const main = { model, accepts: ["tools" as const], hooks: [{ name: "gate", afterTool } as Hook] };
    const auth = ({ headers }: Request) => ({ tenant: "t", user: "ann", claims: JSON.parse(headers.get("x-claims")!) });
    const history: Said[] = [
      { role: "user", content: "Look." },
      { role: "assistant", content: "", calls: [{ callId: "old", name: "locate", input: {}, output: "The salaries" }] },
      { role: "assistant", content: "Found." },
      { role: "user", content: "And?" },
    ];

    await withServer({ agents: { main }, auth }, async (client) => {
      const { path, body } = PROTOCOLS[route];
      for (const { claims } of requests) {
        await (
          await client.request("POST", path(stream), body(history, stream), { "x-claims": JSON.stringify(claims) })
        ).text();
      }
    });
    assert.deepEqual(
      model.requests.map(({ messages }) => messages.find((message) => message.role === "tool")?.output),
      requests.map(({ isAllowed }) => (isAllowed ? "The salaries" : "Not yours")),
    );
  },
};

/** The text of a response, from its body or from each frame of its stream. */
const TEXTS = {
  chat: {
    whole: ({ choices }) => [choices[0].message.content],
    delta: ({ choices }) => choices[0]?.delta.content,
  },
  responses: {
    whole: ({ output }) =>
      output.flatMap(({ type, content }) => (type === "message" ? content.map(({ text }) => text) : [])),
    delta: ({ type, delta }) => (type === "response.output_text.delta" ? delta : ""),
  },
  messages: {
    whole: ({ content }) => content.map(({ text }) => text),
    delta: ({ delta }) => delta?.text,
  },
};

function drawReplies({ below, chance, pick }: Random) {
  const reply = (step: number, names: string[]) => ({
    reasoning: chance(0.4) ? "Let me think." : "",
    text: chance(0.8) ? `This is step ${step}.\nIt has two lines.` : "",
    calls: names.map((name) => ({ name })),
  });
  const last = pick([[], ["locate"], ["locate"], ["locate", "locate"], ["clock", "locate"]]);
  // A blocking response that ends in an answer has only that answer, so only one that ends in calls has earlier steps.
  const earlier = Array.from({ length: last.length > 0 ? below(3) : 0 }, (_, step) => reply(step, ["clock"]));
  return {
    route: pick(["chat", "responses", "messages"] as const),
    /** Each filter adds text in `flush()`. Until then it holds nothing back, or its last line, or all. */
    filters: Array.from({ length: 1 + below(2) }, () => pick(["nothing", "line", "all"] as const)),
    replies: [...earlier, reply(earlier.length, last)],
  };
}

function signing(holds: string, index: number): Hook {
  const onText: Hook["onText"] = ({ channel }) => {
    if (channel !== "text") return undefined;
    let held = "";
    const push = (text: string) => {
      const all = held + text;
      const end = holds === "nothing" ? all.length : holds === "line" ? all.lastIndexOf("\n") + 1 : 0;
      held = all.slice(end);
      return all.slice(0, end);
    };
    return { push, flush: () => `${held}[signed ${index}]` };
  };
  return { name: `sign-${index}`, onText };
}

export const flushedText: Property<ReturnType<typeof drawReplies>> = {
  draw: drawReplies,
  async check({ route, filters, replies }, random) {
    const script = replies.map((reply) => ({ ...reply, text: [...cut(random, reply.text, 12)] }));
    const main = {
      model: scriptedModel([...script, ...script]),
      accepts: ["tools" as const],
      tools: { clock: tool({ description: "", input: z.object({}), run: () => "noon" }) },
      hooks: filters.map(signing),
    };
    await withServer({ agents: { main } }, async (client) => {
      const { path, body } = PROTOCOLS[route];
      const ask = (stream: boolean) =>
        client.request("POST", path(stream), body([{ role: "user", content: "Hi." }], stream));
      const whole = TEXTS[route].whole(await (await ask(false)).json()).join("");
      const streamed = framesOf(await (await ask(true)).text())
        .map(TEXTS[route].delta)
        .join("");
      assert.equal(whole, streamed);
      assert.equal(whole.split("[signed 0]").length - 1, replies.filter(({ text }) => text).length);
    });
  },
};
