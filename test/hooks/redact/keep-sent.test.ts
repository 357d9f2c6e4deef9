import { agentTool, type Hook, HookError, mask, redact } from "hookline";
import { scriptedModel } from "hookline/testing";
import { describe, expect, test } from "vitest";
import { serve, serveScript } from "../../support/app.ts";
import { calling, spyTool } from "../../support/tools.ts";
import { cuts, KEY_LINES, PASSWORD, placeholdersIn, SPELL } from "../mask/support.ts";

const token = (letter: string) => `ghp_${letter}x81Qw7Lm2Vb9Kd4Rt6Yp0Hs3Nc5Jf1Ag8Ue`;
const [MINE, OTHER] = [token("A"), token("B")];
const KEY = KEY_LINES.join("\n");
const FILE = `# ada@corp-mail.com\nTOKEN = "${MINE}"\npassword = "a\\\\b\\"c-Zz81kq"\nDSN = "pg://app:s3cr3tPw99@db/app"\n${KEY}\n`;
const numbered = (text: string) =>
  text.replace(/^/gm, (_, at) => `${text.slice(0, at).split("\n").length}→`.padStart(7));
const keeping = () => redact({ keepSent: true });
const accepts = ["instructions", "tools", "files", "thread"];

describe("at any cut", () => {
  async function outputs(sent: string[], text: string, hook = keeping(), secrets?: object) {
    const ctx = { channel: "text", secrets, sentTexts: async () => sent };
    const all = new Set<string>();
    for (const pieces of [[text], ...cuts(text)]) {
      const filter = await hook.onText(ctx);
      let output = "";
      for (const piece of pieces) output += await filter.push(piece);
      all.add(output + (await filter.flush()));
    }
    return [...all];
  }
  const quoted = JSON.stringify;

  test.each([
    ["as it was sent", FILE, FILE],
    ["without the line numbers that it had", numbered(FILE), FILE],
    ["as a diff", numbered(FILE), FILE.replace(/^/gm, "+")],
    ["with line numbers of its own", FILE, numbered(FILE)],
    ["out of JSON text", quoted({ output: numbered(FILE) }), FILE],
    ["into JSON text", numbered(FILE), quoted({ output: FILE })],
    ["as a patch in a string of code", quoted(FILE), `patch(${quoted(FILE.replace(/^/gm, "+"))})`],
    ["with other line ends", FILE, quoted(FILE.replaceAll("\n", "\r\n"))],
  ])("a file is left when it is written %s", async (_, sent, written) => {
    expect(await outputs([sent], written)).toEqual([written]);
  });

  test.each([
    ["another token", `${MINE} ${OTHER} ${MINE}`, `${MINE} [REDACTED] ${MINE}`],
    ["a token that only begins like it", `${MINE}9 ok`, "[REDACTED] ok"],
    ["a key with one line that was not sent", `${KEY.replace("12oS", "99zz")}\nok`, "[REDACTED]\nok"],
    ["a password whose halves were sent", String.raw`password = "app\ndb"`, 'password = "[REDACTED]"'],
    ["a short value that was sent only inside a word", 'password = "s3cr"', 'password = "[REDACTED]"'],
  ])("%s is replaced", async (_, written, shown) => {
    expect(await outputs([FILE], written)).toEqual([shown]);
  });

  test("a match is not put together from two texts", async () => {
    expect(await outputs([MINE.slice(0, 20), MINE.slice(20)], MINE)).toEqual(["[REDACTED]"]);
  });

  test("a match that outgrows maxHold is judged whole", async () => {
    const hook = redact({ keepSent: true, maxHold: 24 });
    expect(await outputs([MINE], `${MINE} ${MINE}9 ok`, hook)).toEqual([`${MINE} [REDACTED] ok`]);
  });

  test.each([8, 16_384])("with nothing sent and a maxHold of %i, it replaces what it always does", async (maxHold) => {
    const options = { maxHold, patterns: [/ab+c|b\d+/, { name: "tail", pattern: /c(\w+)!/, group: 1 }] };
    const secrets = { list: [{ value: "1 ab 😀", rule: "tail" }] };
    const text = "abbc12! b1 ab 😀 abbbbbbbbbbbbc b123456789012abcabc! cb1!😀 abb";
    const [keeper, plain] = [redact({ ...options, keepSent: true }), redact(options)];
    expect(await outputs([], text, keeper, secrets)).toEqual(await outputs([], text, plain, secrets));
  });

  test("each of many matches is told apart", async () => {
    const tokens = Array.from({ length: 600 }, (_, i) => token(`n${i}`));
    const sent = tokens.filter((_, i) => i % 2);
    const filter = await keeping().onText({ channel: "text", sentTexts: async () => sent });
    const output = (await filter.push(tokens.join(" "))) + (await filter.flush());
    expect(output.split(" ")).toEqual(tokens.map((one, i) => (i % 2 ? one : "[REDACTED]")));
  });

  test("the search for matches that all look alike is given up, and then they are replaced", async () => {
    const values = Array.from({ length: 4000 }, (_, i) => (2 ** 20 + i * 257).toString(2));
    const sent = [values.join(" ")];
    const hook = redact({ keepSent: true, patterns: [/[01]+/] });
    const filter = await hook.onText({ channel: "text", sentTexts: async () => sent });
    const output = ((await filter.push(sent[0])) + (await filter.flush())).split(" ");
    expect([output.slice(0, 200), output.at(-1)]).toEqual([values.slice(0, 200), "[REDACTED]"]);
  });
});

test("it is off by default", async () => {
  const server = await serveScript([MINE], { hooks: [redact()] });
  expect((await server.run({ input: MINE })).body.output).toBe("[REDACTED]");
});

const called = (call: object) => [
  { role: "assistant", content: "", toolCalls: [{ callId: "c", name: "cat", input: {}, ...call }] },
  { role: "user", content: "Go on" },
];

test.each([
  ["a message", { input: MINE }],
  ["instructions", { instructions: MINE }],
  ["a call", { input: called({ input: { [MINE]: 1 }, output: "" }) }],
  ["a result", { input: called({ output: { lines: [MINE] } }) }],
  ["an error", { input: called({ error: MINE }) }],
  [
    "a text file",
    { input: [{ role: "user", content: "See", files: [{ mediaType: "text/plain", data: btoa(MINE) }] }] },
  ],
])("what was sent in %s is left, and not what the agent, a hook or a tool has", async (_, body) => {
  const [told, added, found] = ["C", "D", "E"].map(token);
  const adder: Hook = {
    name: "adder",
    beforeRun: ({ input }) => ({ input: [...input, { role: "user", content: added }] }),
  };
  const server = await serveScript([calling("look"), [MINE, told, added, found].join(" ")], {
    accepts,
    instructions: told,
    tools: { look: spyTool(() => found) },
    hooks: [adder, keeping()],
  });
  const run = (await server.run(body)).body;
  expect(run.output).toBe(`${MINE} [REDACTED] [REDACTED] [REDACTED]`);
  for (const secret of [added, found]) expect(JSON.stringify(run)).not.toContain(secret);
});

test.each([
  ["/v1/chat/completions", { messages: [{ role: "user", content: MINE }] }],
  ["/v1/messages", { max_tokens: 99, system: MINE, messages: [{ role: "user", content: "hi" }] }],
  ["/v1/responses", { input: MINE }],
])("%s leaves it, whole and streamed", async (path, body) => {
  const server = await serveScript(() => [...`${MINE} ${OTHER}.`], { accepts, hooks: [keeping()] });
  for (const stream of [false, true]) {
    const answer = await (await server.request("POST", path, { model: "main", stream, ...body })).text();
    expect(answer).toContain(MINE);
    expect(answer).toContain("[REDACTED]");
    expect(answer).not.toContain(OTHER);
  }
});

test("what mask restores is left, in every spelling", async () => {
  const server = await serveScript(
    (request) => {
      const [placeholder] = placeholdersIn(request);
      return [...[placeholder, ...Object.values(SPELL).map((spell) => spell(placeholder))].join(" ")];
    },
    { hooks: [mask(), keeping()] },
  );
  const { body } = await server.run({ input: 'password = "a&b*Zz81kq"' });
  expect(body.output).toBe(String.raw`a&b*Zz81kq a&amp;b*Zz81kq a%26b*Zz81kq a&b\*Zz81kq a\u0026b*Zz81kq`);
});

test("a file from a result that continues a paused run is saved exactly", async () => {
  const server = await serveScript(
    ({ messages }, call) =>
      call === 0
        ? calling("cat")
        : calling("save", { content: JSON.parse(messages.at(-1).output).output.replace(/^ *\d+→/gm, "") }),
    { accepts, hooks: [mask({ spread: "strong" }), keeping()] },
  );
  const tools = ["cat", "save"].map((name) => ({ type: "function", function: { name } }));
  const messages: object[] = [{ role: "user", content: "Copy it" }];
  const ask = () => server.post("/v1/chat/completions", { model: "main", tools, messages });
  const first = await ask();
  const { message } = first.body.choices[0];
  const content = JSON.stringify({ output: numbered(FILE) });
  messages.push(message, { role: "tool", tool_call_id: message.tool_calls[0].id, content });
  const second = await ask();
  expect(second.headers.get("x-run-id")).toBe(first.headers.get("x-run-id"));
  expect(JSON.parse(second.body.choices[0].message.tool_calls[0].function.arguments)).toEqual({ content: FILE });
});

test("a file in JSON text is saved exactly each time that it is sent", async () => {
  const server = await serveScript(
    ({ messages }) => calling("save", { content: JSON.parse(messages.at(-1).output).output }),
    { accepts, hooks: [mask({ spread: "strong" }), keeping()] },
  );
  const messages = [
    { role: "user", content: "Copy it" },
    { role: "assistant", content: [{ type: "tool_use", id: "t1", name: "cat", input: {} }] },
    { role: "user", content: [{ type: "tool_result", tool_use_id: "t1", content: JSON.stringify({ output: FILE }) }] },
  ];
  const tools = ["cat", "save"].map((name) => ({ name, input_schema: { type: "object" } }));
  for (let time = 0; time < 2; time++) {
    const { body } = await server.post("/v1/messages", { model: "main", max_tokens: 99, tools, messages });
    expect(body.content.at(-1).input).toEqual({ content: FILE });
  }
  expect(JSON.stringify(server.model.requests)).not.toMatch(/Zz81kq|ghp_|MIIE/);
});

test("a transcript has it, but stored history was not sent", async () => {
  const server = await serveScript(() => MINE, { accepts, hooks: [keeping()] });
  const { body } = await server.run({ threadId: "t", input: MINE });
  expect(JSON.stringify(await server.get(`/v1/runs/${body.id}`))).not.toContain("[REDACTED]");
  expect((await server.run({ threadId: "t" })).body.output).toBe("[REDACTED]");

  const respond = async (more: object) => (await server.post("/v1/responses", { model: "main", ...more })).body;
  const { id, output } = await respond({ input: MINE });
  const again = { role: "user", content: "Again" };
  const follow = { previous_response_id: id, input: [again] };
  // The first goes on with the thread, and the second is a branch with a copy of it.
  for (const request of [follow, follow, { input: [{ type: "item_reference", id: output[0].id }, again] }]) {
    expect((await respond(request)).output[0].content[0].text).toBe("[REDACTED]");
  }
  expect((await respond({ ...follow, instructions: MINE })).output[0].content[0].text).toBe(MINE);
});

test("a sub-agent's task was not sent, though what the caller sent is left there too", async () => {
  const server = await serve({
    hooks: [keeping()],
    agents: {
      main: {
        model: scriptedModel([calling("ask", { input: `${MINE} ${OTHER}` }), "Done."]),
        tools: { ask: agentTool({ agent: "helper", description: "" }) },
      },
      helper: { model: scriptedModel([`${MINE} ${OTHER}`]), internal: true },
    },
  });
  await server.run({ input: MINE });
  const helper = (await server.get("/v1/runs?agent=helper")).data[0];
  expect(helper.output).toBe(`${MINE} [REDACTED]`);
});

test("the caller's error has it, and the log does not", async () => {
  const server = await serveScript([{ error: `bad ${MINE}` }], { hooks: [keeping()] }, { log: { messages: true } });
  expect(JSON.stringify(await server.stream({ input: MINE }))).toContain(`bad ${MINE}`);
  expect(JSON.stringify(server.logs)).toContain("bad [REDACTED]");
  expect(JSON.stringify(server.logs)).not.toContain(MINE);
});

test.each([
  ["a block's reason", () => ({ block: `found ${MINE}` })],
  ["a hook's error", () => Promise.reject(new HookError(`found ${MINE}`))],
])("with no transcript, the run's record does not have it in %s", async (_, beforeRun) => {
  const hooks = [{ name: "stop", beforeRun }, keeping()];
  const server = await serveScript([], { transcript: "on-request", hooks });
  await server.post("/v1/chat/completions", { model: "main", messages: [{ role: "user", content: MINE }] });
  const runs = JSON.stringify(await server.get("/v1/runs"));
  expect(runs).toContain("found [REDACTED]");
  expect(runs).not.toContain(MINE);
});

test.each([
  ["the run's own user", "ann", `[REDACTED] password=${PASSWORD}`],
  ["another user", "root", "[REDACTED] password=[REDACTED]"],
])("when %s resumes a run, only a user's own new results count", async (_, user, shown) => {
  const auth = ({ headers }) => ({ tenant: "shop", user: headers.get("authorization").slice(7), role: "admin" });
  const server = await serveScript(
    [calling("cat"), `${MINE} password=${PASSWORD}`],
    { accepts, hooks: [keeping()] },
    { auth },
  );
  const { body } = await server.as("ann").run({ input: MINE, tools: [{ name: "cat" }] });
  const results = [{ callId: body.toolRequests[0].callId, output: PASSWORD }];
  const resumed = await server.as(user).post(`/v1/runs/${body.id}/results`, { results });
  expect(resumed.body.output).toBe(shown);
});
