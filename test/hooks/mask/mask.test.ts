import { mask, redact, tool } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { serveScript } from "../../support/app.ts";
import { calling, spyTool } from "../../support/tools.ts";
import { echo, LABELLED, placeholdersIn, roundTrip, untagged } from "./support.ts";

const EMAIL = "ada@example.com";
const TOKEN = `ghp_${"Zq7Xw2Kp9Lm4Vb8Nc3Rt6Hy1Jd5Fg0SaQe8U"}`;
const base64 = (text: string) => Buffer.from(text).toString("base64");

describe("what the provider is sent", () => {
  test("has both presets masked, also beside the user's own patterns and values", async () => {
    const input = `${EMAIL} ${TOKEN} T-123 Zed`;
    const { sent, text } = await roundTrip(input, { patterns: [/T-\d+/], values: ["Zed"] });
    expect(untagged(sent)).toBe("<EMAIL> <GITHUB_TOKEN> <PATTERNS> <VALUES>");
    expect(text).toBe(input);
  });

  test("is masked in the instructions, what transformContext adds, and the keys and numbers of calls and results", async () => {
    const add = { name: "add", transformContext: (messages) => [{ role: "user", content: EMAIL }, ...messages] };
    const act = spyTool(() => ({ [EMAIL]: [4111111111111111, 7, true, null] }));
    const { requests } = await testRun({ instructions: `Write to ${EMAIL}.`, hooks: [mask(), add], tools: { act } }, [
      calling("act", { [EMAIL]: { to: EMAIL } }),
      "Done.",
    ]);
    expect(JSON.parse(untagged(JSON.stringify(requests[1])))).toMatchObject({
      instructions: "Write to <EMAIL>.",
      messages: [
        { content: "<EMAIL>" },
        { content: "hello" },
        { toolCalls: [{ input: { "<EMAIL>": { to: "<EMAIL>" } } }] },
        { output: { "<EMAIL>": ["<PAYMENT_CARD>", 7, true, null] } },
      ],
    });
  });

  test("has a value masked wherever it stands once it is found anywhere, even in an earlier message", async () => {
    const act = spyTool(() => 'code word: swo"rdfish');
    const input = String.raw`Is it swo"rdfish, xswo"rdfishx or {"a":"swo\"rdfish"}?`;
    const { requests } = await testRun({ hooks: [mask(LABELLED)], tools: { act } }, [calling("act"), "."], { input });
    expect(requests[0].messages[0].content).toBe(input);
    expect(untagged(requests[1].messages[0].content)).toBe('Is it <PATTERNS>, x<PATTERNS>x or {"a":"<PATTERNS>"}?');
  });

  test.each([
    ["code word: Al Also, Al. Hal \\nAl", "code word: <PATTERNS> Also, <PATTERNS>. Hal \\n<PATTERNS>"],
    ["code word: 王伟 请王伟来", "code word: <PATTERNS> 请<PATTERNS>来"],
    ["code word: abcdef code word: abcdefgh abcdefghi", "code word: <PATTERNS> code word: <PATTERNS> <PATTERNS>i"],
    ["code word: Zoë/Ann Zo\\u00eb/Ann Zo\\u00eb\\/Ann", "code word: <PATTERNS> <PATTERNS> <PATTERNS>"],
    ["code word: Zo\\u00eb-Ann Zoë-Ann", "code word: <PATTERNS> <PATTERNS>"],
  ])(
    "has a value masked in each JSON spelling, the longest first, and a short one only as a word: %s",
    async (input, expected) => {
      const { sent, text } = await roundTrip(input, LABELLED);
      expect([untagged(sent), text]).toEqual([expected, input]);
    },
  );

  test("has values masked that only a key or a sibling gives away, and wherever else they stand", async () => {
    const [first, second] = ["Zq7Xw2Kp", "Nc3Rt6Hy"].map((part) => `${part}9Lm4`);
    const act = spyTool(() => ({
      password: first,
      env: [{ name: "DB_PASSWORD", value: second }],
      log: first + second,
    }));
    const { requests } = await testRun({ hooks: [mask()], tools: { act } }, [calling("act"), "Done."]);
    const { output } = requests[1].messages.at(-1);
    const [a, b] = placeholdersIn(output);
    expect(output).toEqual({ password: a, env: [{ name: "DB_PASSWORD", value: b }], log: a + b });
  });

  test("has a value masked at every place in a text that is read in many slices", async () => {
    const input = `code word: swordfish ${Array.from({ length: 900 }, (_, i) => `${"sword ".repeat(i % 7)}swordfish`).join("")}`;
    const { sent, text } = await roundTrip(input, LABELLED);
    expect(untagged(sent)).toBe(input.replaceAll("swordfish", "<PATTERNS>"));
    expect(text).toBe(input);
  });

  test("gives thousands of values a placeholder each, though their short tags collide", async () => {
    // Among 24,000 tags of 24 bits, the chance that no two are the same is below one in ten million.
    const emails = Array.from({ length: 24_000 }, (_, i) => `u${i}@example.com`);
    const { sent, text } = await roundTrip(emails.join(" "), { presets: ["pii"] });
    const placeholders = sent.split(" ");
    expect(new Set(placeholders).size).toBe(emails.length);
    expect(placeholders.some((one) => /^<EMAIL_\w{12}>$/.test(one))).toBe(true);
    expect(text === emails.join(" ")).toBe(true);
  }, 60_000);

  test("is masked in the stop sequences and the answer's schema, and the answer is restored to fit that", async () => {
    const { requests, run } = await testRun(
      { hooks: [mask()], settings: { stopSequences: [`To: ${EMAIL}`] }, output: z.object({ to: z.literal(EMAIL) }) },
      ({ output }) => JSON.stringify({ to: placeholdersIn(output)[0] }),
    );
    expect(requests[0].settings.stopSequences.map(untagged)).toEqual(["To: <EMAIL>"]);
    expect(JSON.stringify(requests)).not.toContain(EMAIL);
    expect(run.object).toEqual({ to: EMAIL });
  });

  test("is counted by rule in the trace", async () => {
    const server = await serveScript(echo, { hooks: [mask()] });
    const { runId } = await server.stream({ input: `${EMAIL} ${EMAIL} ${TOKEN}` });
    const { hooks } = await server.get(`/v1/runs/${runId}/trace`);
    expect(hooks).toMatchObject([{ name: "mask", point: "aroundModel", matches: { email: 2, "github-token": 1 } }]);
  });
});

describe("a result that is too long is not cut inside", () => {
  const WORD = "Quixotically-Zanzibar-Jukebox";
  const detect = (text) =>
    [...text.matchAll(WORD)].map(({ index }) => ({ start: index, end: index + WORD.length, rule: "x" }));

  test.each([
    ["a value that the thread remembers", [mask(LABELLED)], `code word: ${WORD}`, ""],
    ["a value that its own start gives away", [mask(LABELLED)], "hi", `code word: ${WORD} `],
    ["what detect finds", [mask({ detect })], "hi", ""],
    ["a value from a function", [mask({ values: () => [WORD] })], "hi", ""],
  ])("%s", async (_, hooks, input, start) => {
    // One of these offsets puts the cut in the middle of a word.
    const act = spyTool(({ offset }) => `${start}${"-".repeat(offset)}${`${WORD} `.repeat(100)}`);
    const calls = [0, 7, 14].map((offset) => ({ name: "act", input: { offset } }));
    const server = await serveScript(
      ["Noted.", { calls }, "Done."],
      { hooks, tools: { act } },
      { limits: { toolResultBytes: 1000 } },
    );
    for (const text of [input, "Look"]) await server.run({ threadId: "t", input: text });
    const sent = JSON.stringify(server.model.requests[2].messages.slice(-3));
    expect(sent.match(/truncated/g)).toHaveLength(3);
    expect(sent).not.toContain("Quix");
  });
});

describe("files", () => {
  const send = async (file: object, options = {}) => {
    const server = await serveScript(["Read."], { accepts: ["files"], hooks: [mask(options)] });
    const { body } = await server.run({ input: [{ role: "user", content: "See", files: [file] }] });
    return { run: body, requests: server.model.requests };
  };
  const IMAGE = { mediaType: "image/png", data: Buffer.from("\x89PNG\r\n\x1a\n", "latin1").toString("base64") };

  test("a text file and its name are masked", async () => {
    const { requests } = await send({ mediaType: "text/csv", name: `${EMAIL} export`, data: base64(`é,${EMAIL}`) });
    const [{ name, data }] = requests[0].messages[0].files;
    expect([name, Buffer.from(data, "base64").toString()].map(untagged)).toEqual(["<EMAIL> export", "é,<EMAIL>"]);
  });

  test("an image blocks the run, unless files is pass", async () => {
    const blocked = await send(IMAGE);
    expect(blocked).toMatchObject({
      run: { status: "blocked", reason: expect.stringContaining("pass") },
      requests: [],
    });
    expect((await send(IMAGE, { files: "pass" })).requests[0].messages[0].files).toMatchObject([IMAGE]);
  });
});

describe("the reply", () => {
  const withPlaceholder = (reply) => (request, call) => (call === 0 ? reply(placeholdersIn(request)[0]) : "Done.");

  test.each(["stream", "blocking"])("is restored before validation and before any hook, in a %s run", async (mode) => {
    const run = vi.fn(() => "sent");
    const invite = tool({ description: "", input: z.object({ to: z.email() }), run });
    const beforeTool = vi.fn();
    const result = await testRun(
      { hooks: [{ name: "see", beforeTool }, mask()], tools: { invite } },
      withPlaceholder((to) => ({ reasoning: `Hm, ${to}`, text: `To ${to}.`, ...calling("invite", { to }) })),
      { input: EMAIL, mode },
    );
    expect(run.mock.calls[0][0]).toEqual({ to: EMAIL });
    expect(beforeTool.mock.calls[0][0].originalInput).toEqual({ to: EMAIL });
    expect(placeholdersIn([result.events, result.items, result.run])).toEqual([]);
    expect(JSON.stringify(result.items)).toContain(`To ${EMAIL}.`);
    // The model is shown its own words as it said them.
    const [to] = placeholdersIn(result.requests[0]);
    expect(result.requests[1].messages[1]).toMatchObject({ content: `To ${to}.`, toolCalls: [{ input: { to } }] });
  });

  test("still passes redact, while the tool gets the value", async () => {
    const act = spyTool();
    const { events, requests } = await testRun(
      { hooks: [mask(), redact()], tools: { act } },
      withPlaceholder((key) => ({ text: `Using ${key}`, ...calling("act", { key }) })),
      { input: TOKEN },
    );
    expect(act.run.mock.calls[0][0]).toEqual({ key: TOKEN });
    expect(JSON.stringify(events)).toContain("[REDACTED]");
    expect(JSON.stringify([events, requests])).not.toContain(TOKEN.slice(4, 12));
  });

  test("is restored in typed output, where a value must be escaped", async () => {
    const name = 'Bo "B\\" \n';
    const { run } = await testRun(
      { hooks: [mask({ values: [name] })], output: z.object({ name: z.string(), to: z.email() }) },
      (request) => [...JSON.stringify({ name: placeholdersIn(request)[0], to: placeholdersIn(request)[1] })],
      { input: `${name} ${EMAIL}` },
    );
    expect(run.object).toEqual({ name, to: EMAIL });
  });

  test("gives a string from JSON text to a tool without its escapes, and keeps them inside quotes", async () => {
    const password = 'pl"um\\tree\n9';
    const input = JSON.stringify({ password, pin: { passcode: 123456 } });
    const act = spyTool(() => "ok");
    const { text } = await testRun(
      { hooks: [mask()], tools: { act } },
      (request, step) => {
        const [file, [placeholder]] = [request.messages[0].content, placeholdersIn(request)];
        if (step > 0) return [...`${file} has ${placeholder}`];
        return { calls: [{ name: "act", arguments: [...JSON.stringify({ password: placeholder, file })] }] };
      },
      { input },
    );
    expect(act.run.mock.calls[0][0]).toEqual({ password, file: input });
    expect(text).toBe(`${input} has ${password}`);
  });

  test("keeps the backslashes of a quoted value in text that is not JSON", async () => {
    const script = (request) => placeholdersIn(request)[0];
    const { text } = await testRun({ hooks: [mask()] }, script, { input: '[db]\npassword = "plum\\tree9"' });
    expect(text).toBe("plum\\tree9");
  });

  test("keeps what only looks like a placeholder, and another request's", async () => {
    const server = await serveScript(echo, { hooks: [mask()] });
    await server.run({ input: EMAIL });
    const input = `${placeholdersIn(server.model.requests)[0]} <EMAIL_000000> a < b <EMAIL_ bob@example.com <EMAIL`;
    expect((await server.run({ input })).body.output).toBe(input);
  });

  test("gives a tool outside restoreFor the placeholder, which stays as it is in the history", async () => {
    const [send, search] = [spyTool(), spyTool()];
    const { requests } = await testRun(
      { hooks: [mask({ ...LABELLED, restoreFor: /^se?nd$/ })], tools: { send, search } },
      withPlaceholder((word) => calling(["send", "search"], { text: `code word: ${word}` })),
      { input: "code word: swordfish" },
    );
    const [word, ...rest] = placeholdersIn(requests[1]);
    expect(send.run.mock.calls[0][0]).toEqual({ text: "code word: swordfish" });
    expect(search.run.mock.calls[0][0]).toEqual({ text: `code word: ${word}` });
    expect(rest).toEqual([word, word, word, word]);
  });

  test("is restored through two masks", async () => {
    const hooks = [mask(), mask({ name: "second", presets: [], patterns: [/to \S+/] })];
    const { requests, text } = await testRun({ hooks }, echo, { input: `Write to ${EMAIL}` });
    expect([untagged(requests[0].messages[0].content), text]).toEqual(["Write <PATTERNS>", `Write to ${EMAIL}`]);
  });
});

describe("values and detect", () => {
  const find = (text: string, word: string, rule = "person") =>
    text.includes(word) ? [{ start: text.indexOf(word), end: text.indexOf(word) + word.length, rule }] : [];

  test("values may be a function of the context, and what it leaves unset is skipped", async () => {
    const values = async ({ metadata }) => [metadata.missing, "", metadata.name];
    const { requests, text } = await testRun({ hooks: [mask({ values })] }, echo, {
      input: "Bo, Bob",
      metadata: { name: "Bo" },
    });
    expect([untagged(requests[0].messages[0].content), text]).toEqual(["<VALUES>, <VALUES>b", "Bo, Bob"]);
  });

  test("detect is asked once for each text, however many steps there are", async () => {
    const detect = vi.fn(async (text) => find(text, "Ada"));
    const act = spyTool(() => ["Ada", "Ada", " "]);
    const script = [calling("act"), calling("act"), "Done."];
    const { requests } = await testRun({ instructions: "Help.", hooks: [mask({ detect })], tools: { act } }, script);
    expect(detect.mock.calls.map(([text]) => text)).toEqual(["Help.", "hello", "Ada"]);
    expect(untagged(JSON.stringify(requests[2].messages.at(-1).output))).toBe('["<PERSON>","<PERSON>"," "]');
  });

  test("matches that overlap, come out of order or split a character are all masked, and restored", async () => {
    const input = `Ada Byron King 😀 ${EMAIL}`;
    const detect = (text) => [
      ...find(text, "Byron King"),
      ...find(text, "Ada Byron", "first name"),
      ...find(text, "\ud83d", "符号"),
      ...find(text, "example"),
      { start: 14, end: 15, rule: "blank" },
    ];
    const { sent, text } = await roundTrip(input, { detect });
    expect([untagged(sent), text]).toEqual(["<FIRST_NAME><PERSON> <VALUE> <EMAIL>", input]);
  });

  test.each([
    ["detect rejects", { detect: () => Promise.reject(new Error("down")) }],
    ["detect returns nothing", { detect: () => undefined }],
    ["a match ends past the text", { detect: () => [{ start: 0, end: 99, rule: "x" }] }],
    ["a match has no offsets", { detect: () => [{ rule: "x" }] }],
    ["a match has no rule", { detect: () => [{ start: 0, end: 1 }] }],
    ["values returns a string", { values: () => "Ada" }],
    ["values returns a number", { values: () => [1234] }],
  ])("the run fails, and nothing is sent, if %s", async (_, options) => {
    const { sent, run } = await roundTrip("Ada", options);
    expect([sent, run.status, run.error.hook]).toEqual([undefined, "failed", "mask"]);
  });

  test.each([
    [{ presets: [] }, "name at least one"],
    [{ values: [undefined] }, "is an environment variable unset?"],
    [{ restorefor: "a" }, 'did you mean "restoreFor"?'],
    [{ files: "allow" }, "one of block, pass"],
    [{ detect: "presidio" }, "expected a function"],
  ])("%j is refused at startup", (options, message) => {
    expect(() => mask(options)).toThrow(message);
  });
});

test("others have their turns while a prompt is being masked", async () => {
  let turns = 0;
  let timer: ReturnType<typeof setImmediate>;
  const tick = () => {
    turns++;
    timer = setImmediate(tick);
  };
  // Each call keeps the thread for longer than a turn, however fast the machine is.
  const detect = () => {
    timer ??= setImmediate(tick);
    for (const end = performance.now() + 3; performance.now() < end; );
    return [];
  };
  const input = Array.from({ length: 41 }, (_, i) => ({ role: i % 2 ? "assistant" : "user", content: `turn ${i}` }));
  const { text } = await testRun({ hooks: [mask({ detect })] }, () => String(turns), { input });
  clearImmediate(timer);
  expect(Number(text)).toBeGreaterThanOrEqual(4);
});
