import { agentTool, anthropic, confine, mask, openaiResponses, redact, type Store, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";
import * as mock from "../support/provider.ts";
import { releaseModule } from "./module.ts";

export const PASSWORD = "correct-horse-91";
export const PLACEHOLDER = /<[A-Z_]+_[\da-f]+>/;

/** Each key is its user's name. Max's runs go on as soon as the store is opened, so he has a tenant to himself. */
const PEOPLE = {
  ann: { tenant: "office", user: "ann", role: "user", claims: { desk: 7 } },
  gone: { tenant: "office", user: "gone", role: "user" },
  sam: { tenant: "office", user: "sam", role: "approver" },
  root: { tenant: "office", user: "root", role: "admin" },
  service: { tenant: "office" },
  max: { tenant: "workshop", user: "max", role: "user", claims: { desk: 9 } },
};

const price = { input: 1000, output: 2000 };

interface Surroundings {
  /** Of a provider that follows `providerScript`. */
  baseUrl: string;
  /** Hears of each tool that starts. */
  onTool?(threadId: string, name: string): void;
  /** Is awaited wherever a run is to be left in the middle. */
  stall?(signal: AbortSignal): Promise<void>;
}

/** For "do a b+c" it calls `a`, and then `b` and `c` together. Its answer repeats what it has read since that message. */
function follow({ messages }) {
  const start = messages.findLastIndex(({ role, content }) => role === "user" && content.startsWith("do "));
  if (start < 0) return `Seen ${messages.at(-1).content}`;
  const since = messages.slice(start + 1);
  const step = messages[start].content.split(" ")[1 + since.filter(({ role }) => role === "assistant").length];
  if (!step)
    return since.flatMap(({ role, output, content }) => (role === "assistant" ? [] : (output ?? content))).join("; ");
  const inputOf = (name: string) => (name === "delegate" ? { input: "do charge search" } : { to: "eve" });
  return { calls: step.split("+").map((name: string) => ({ name, input: inputOf(name) })) };
}

/** The module for what format 3 added: thread state, checkpoints, joins, deferred calls, passthrough, audit and cost. */
export function officeModule(store: Store, { baseUrl, onTool, stall }: Surroundings) {
  const script = scriptedModel(follow, { price });
  const model = {
    ...script,
    async *stream(request) {
      if (request.messages.at(-1).content === "ramble") {
        yield [{ type: "text", text: "Well. " }];
        await stall?.(request.signal);
      }
      yield* script.stream(request);
    },
  };

  const toolNamed = (name: string) =>
    tool({
      description: name,
      input: z.object({ to: z.string() }),
      idempotent: name === "search",
      async run({ to }, { threadId, signal }) {
        onTool?.(threadId, name);
        if (name === "search" || name === "wire") await stall?.(signal);
        return `${name} ${to}`;
      },
    });
  const toolsNamed = (...names: string[]) => Object.fromEntries(names.map((name) => [name, toolNamed(name)]));

  const asks = {
    deploy: { ask: "Deploy?", rememberAs: "deploy" },
    book: { ask: "Book?", by: "user", rememberAs: "book" },
    refund: { ask: "Refund?" },
    publish: { ask: "Publish?", wait: false },
  };
  const careful = { name: "careful", beforeTool: ({ name }) => asks[name] };
  const diary = {
    name: "diary",
    beforeRun({ input }, { threadState }) {
      if (input.at(-1).content === "recall") return { respond: JSON.stringify(threadState) };
      threadState.said = [...(threadState.said ?? []), input.at(-1).content];
    },
    afterTool(_, { output }, { state, metadata, auth }) {
      state.calls = (state.calls ?? 0) + 1;
      return metadata.who && { output: `${output} (call ${state.calls} of ${metadata.who} at ${auth.claims.desk})` };
    },
  };
  const strict = {
    name: "strict",
    beforeInbound: ({ input }) => (input === "refuse" ? { block: "Refused." } : undefined),
    beforeRun({ input: [{ content }] }) {
      if (content === "throw") throw new Error("thrown");
      return content === "block" ? { block: "Blocked." } : undefined;
    },
    afterAnswer: ({ attempt }) => (attempt === 1 ? { retry: "Again." } : undefined),
    onEvent: (event) => (event.type === "step.end" ? null : event),
  };
  const trial = { name: "trial", enforce: false, beforeRun: () => ({ block: "On trial." }) };

  const provider = { model: "m", baseUrl, apiKey: "made-up", price };
  const gateway = {
    accepts: ["instructions", "settings", "tools", "passthrough"],
    tools: toolsNamed("charge", "refund"),
    hooks: [mask(), careful],
  };
  const delegate = agentTool({ agent: "helper", description: "Delegate" });
  const { limits, log } = releaseModule(store);
  return {
    agents: {
      clerk: {
        model,
        tools: { ...toolsNamed("charge", "wire", ...Object.keys(asks)), delegate },
        hooks: [diary, careful],
        accepts: ["instructions"],
        resume: true,
      },
      helper: { model, tools: toolsNamed("charge", "search"), internal: true },
      masked: { model, hooks: [mask()] },
      confined: {
        model,
        tools: toolsNamed("read", "send"),
        hooks: [confine({ harmless: ["read"], targets: { send: ["to"] } })],
      },
      audited: { model, hooks: [trial, strict, redact({ values: ["hunter2"] })] },
      messages: { ...gateway, model: anthropic(provider), transcript: "on-request" },
      responses: { ...gateway, model: openaiResponses(provider) },
    },
    auth: (request: Request) => PEOPLE[request.headers.get("authorization")?.replace("Bearer ", "")],
    limits: { ...limits, costPerDay: { user: ({ user }) => (user === "gone" ? 0.005 : undefined) } },
    log,
    store,
  };
}

/** On Messages it thinks and calls each tool that the first message names, in turn. On Responses it reasons and answers. */
export function providerScript({ protocol, body, text }: mock.ProviderRequest) {
  if (protocol === "responses") {
    const { length } = body.input;
    return mock.response([
      mock.reasoning(`Of ${length}.`),
      mock.outputMessage(`Read ${length}.`, { phase: "final_answer" }),
    ]);
  }
  const name = body.messages[0].content[0].text.split(" ")[(body.messages.length - 1) / 2];
  if (!name) return mock.message([{ type: "text", text: "Done." }]);
  // The caller is shown the address in place of its placeholder, and so gets a sealed signature.
  const thought = mock.thinking(`I will ${name} for ${PLACEHOLDER.exec(text)}.`);
  return mock.message([thought, mock.toolUse(name, { to: "eve" })]);
}

export const CACHED = { cache_control: { type: "ephemeral" } };

/** A request for Messages in which the provider calls `tools`. The caller runs `locate`. */
export const messagesRequest = (tools: string) => ({
  model: "messages",
  max_tokens: 2000,
  thinking: { type: "enabled", budget_tokens: 1024 },
  unheard_of: { kept: true },
  system: [{ type: "text", text: "Write to ada@corp-mail.com.", ...CACHED }],
  tools: [{ name: "locate", description: "Locate", input_schema: { type: "object" } }],
  messages: [{ role: "user", content: [{ type: "text", text: tools, ...CACHED }] }],
});

/** The time of a clock that was wrong for one run. */
const WRONG_TIME = "2020-01-01T12:00:00.000Z";

/**
 * Fills both tenants, and gives what a test needs in order to go on. `setClock` sets the time, or with no argument puts
 * it right. `stalled(n)` waits for the nth call of `stall`.
 */
export async function fillOffice(server, { config, provider, setClock, stalled }) {
  const [ann, sam, root, max] = ["ann", "sam", "root", "max"].map(server.as);
  const runs = {};
  async function run(threadId: string, input: string, more = {}, who = ann) {
    runs[threadId] = (await who.run({ agent: "clerk", threadId, input, ...more })).body;
    return runs[threadId];
  }
  const decide = (who, { id, approvals }, body) =>
    who.post(`/v1/runs/${id}/approvals/${approvals[0].approvalId}`, body);

  await run("diary", "wörld \0😀");
  setClock(new Date(WRONG_TIME));
  await run("early", "recall");
  setClock();
  await run("masked", `password: ${PASSWORD}`, { agent: "masked" });
  const [placeholder] = PLACEHOLDER.exec(config.agents.masked.model.requests.at(-1).messages[0].content);
  await run("tainted", "do read", { agent: "confined" });

  await decide(sam, await run("remembered", "do deploy"), { decision: "approve", remember: true });
  await decide(server.as("service"), await run("denied", "do refund"), { decision: "deny", reason: "Too late." });
  await decide(sam, await run("paused", "do refund+book"), { decision: "approve", input: { to: "bob" } });
  await ann.run({ agent: "clerk", threadId: "paused", input: "And hurry.", ifBusy: "join", background: true });
  await run("deferred", "do publish", { metadata: { who: "ops" } });

  await ann.stream({ agent: "audited", input: "hunter2 hunter2" });
  for (const input of ["block", "throw", "refuse"]) await ann.run({ agent: "audited", input });
  // Past 60 in an hour, a user's refused requests are only counted.
  for (let i = 0; i < 62; i++) await sam.run({ agent: "audited", input: "refuse" });
  const erased = await run("erased", "erase me", { agent: "audited" }, server.as("gone"));
  await root.request("DELETE", "/v1/users/gone");

  async function ask(path: string, request: object) {
    const { body, headers } = await ann.post(path, request, { "anthropic-beta": "made-up-2026" });
    return { runId: headers.get("x-run-id"), answer: body, sent: provider.requests.at(-1).body };
  }
  const gateway = {
    forCaller: await ask("/v1/messages", messagesRequest("charge locate")),
    forApproval: await ask("/v1/messages", messagesRequest("refund")),
    response: await ask("/v1/responses", {
      model: "responses",
      input: [
        { role: "developer", content: "Be brief." },
        { role: "user", content: [{ type: "input_text", text: "I am ada@corp-mail.com.", unheard_of: 1 }] },
      ],
    }),
  };

  const background = { background: true, metadata: { who: "ops" }, instructions: "Be exact." };
  await run("delegating", "Earlier.", {}, max);
  for (const [i, [threadId, input]] of Object.entries({
    delegating: "do charge delegate",
    wiring: "do wire",
    rambling: "ramble",
  }).entries()) {
    await run(threadId, input, background, max);
    await stalled(i + 1);
  }
  await max.run({ agent: "clerk", threadId: "delegating", input: "And hurry.", ifBusy: "join", background: true });

  const paths = [
    "runs",
    "runs?to=2020-01-01",
    "threads",
    `runs/${runs.masked.id}/trace`,
    "audit",
    "audit?enforced=false",
    "audit?user=ann&hook=careful&action=ask",
    `audit?runId=${runs.denied.id}`,
    "usage?by=user,model",
    "usage?by=day",
  ];
  const reads = await Promise.all(paths.map(async (path) => [`/v1/${path}`, await root.get(`/v1/${path}`)]));
  const ids = Object.fromEntries(Object.entries(runs).map(([threadId, { id }]) => [threadId, id]));
  return { reads: Object.fromEntries(reads), ids, placeholder, gateway, erasedAt: erased.createdAt };
}
