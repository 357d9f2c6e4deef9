import assert from "node:assert/strict";
import { type Hook, mask, redact, tool } from "hookline";
import { type Script, scriptedModel, testRun } from "hookline/testing";
import * as z from "zod";
import type { Random } from "../../support/random.ts";
import { noise } from "../../support/secrets.ts";
import { cut } from "../model.ts";
import { found, pieces, SPELLINGS, type Spelling, TOKEN, TRACES } from "../planted.ts";
import { withServer } from "./serve.ts";
import type { Property } from "./small.ts";

const [MASK, REDACT] = [mask(), redact()];
const GUARDS = { mask: [MASK], "mask, redact": [MASK, REDACT], "redact, mask": [REDACT, MASK] } satisfies Record<
  string,
  Hook[]
>;
type Guards = keyof typeof GUARDS;

const PLACEHOLDER = /<[A-Z\d_]+_[\da-f]{6,12}>/g;

const keyOf = <T extends object>({ pick }: Random, table: T) => pick(Object.keys(table)) as keyof T;
const some = <T>(count: number, make: () => T) => Array.from({ length: count }, make);
const word = ({ below }: Random, length: number) => noise(length, String(below(2 ** 30)));
/** A stream's deltas, which are often short enough to cut each placeholder several times. */
const deltas = (random: Random, text: string) => [...cut(random, text, random.pick([6, 20, 100]))];

/** A password with some of these characters between its random parts. */
function drawPassword(random: Random, characters: string): string {
  const odd = some(
    1 + random.below(4),
    () => random.pick([...characters]) + random.pick(["", "", "Q", "7", "b", "n", "t", "u"]),
  );
  return `${word(random, 14)}${odd.join("")}${word(random, 14)}`;
}

function assertAbsent(where: string, value: unknown, traces: string[]): void {
  const [leak] = found([JSON.stringify(value)], traces);
  assert(leak === undefined, `${where} has a secret: ${leak}`);
}

/**
 * A tool returns `result`, and the model follows `script` from its second call on. Gives what it then passed to `save`,
 * and checks that no secret reached the provider, nor under `redact` anything else.
 */
async function readAndSave(
  guards: Guards,
  result: unknown,
  secrets: string[],
  script: Exclude<Script, readonly unknown[]>,
) {
  const saved: string[] = [];
  const tools = {
    read: tool({ description: "", input: z.object({}), run: () => result }),
    save: tool({
      description: "",
      input: z.object({ content: z.string() }),
      run: ({ content }) => saved.push(content),
    }),
  };
  const { requests, ...published } = await testRun({ hooks: GUARDS[guards], tools }, (request, call) =>
    call === 0 ? { calls: [{ name: "read" }] } : script(request, call),
  );
  assert.equal(published.run.status, "completed");
  assertAbsent("a request", requests, secrets.flatMap(pieces));
  if (guards !== "mask") assertAbsent("the run", published, secrets.flatMap(pieces));
  return { saved, ...published };
}

const shownIn = ({ messages }) => messages.find(({ role }) => role === "tool").output;
const saving = (random: Random, content: string) => [
  { name: "save", arguments: deltas(random, JSON.stringify({ content })) },
];

/** How a file may hold a key, given as its lines, or a password. */
const ENTRIES = {
  pem: (key: string[]) => key,
  yaml: (key: string[]) => ["tls:", "  key: |", ...key.map((line) => `    ${line}`)],
  "key in JSON": (key: string[]) => JSON.stringify({ id: 7, private_key: `${key.join("\n")}\n` }, null, 2).split("\n"),
  env: (_, password: string) => [`DB_PASSWORD=${password}`],
  "double quotes": (_, password: string) => [`smtp_password = ${JSON.stringify(password)}`],
  "single quotes": (_, password: string) => [`password: '${password}'`],
  "password in JSON": (_, password: string) => [JSON.stringify({ user: "app", password })],
};
/** No rule can tell these from the escapes of JSON text, so they end what it finds. The bytes must come back all the same. */
const FOUND_UP_TO = { env: /\\[nrtu]/, "single quotes": /\\n/ };
const PLAIN_LINES = [
  "",
  "# settings",
  "retries = 3",
  'name = "app"',
  "path = C:\\temp\\new",
  "\tindented, 12",
  "naïve ✓",
];

const GUTTERS = {
  none: () => "",
  "cat -n": (n: number) => `${String(n).padStart(6)}\t`,
  arrow: (n: number) => `${String(n).padStart(6)}→`,
  bar: (n: number) => `${String(n).padStart(5, "0")}| `,
  "L and colon": (n: number) => `L${n}: `,
  "grep -n": (n: number) => `${n}:`,
};

function drawFile(random: Random) {
  const { below, chance, pick } = random;
  const secrets: string[] = [];
  const plain = () => some(below(3), () => pick(PLAIN_LINES));
  const entry = () => {
    const body = [
      ...some(1 + below(3), () => `${word(random, 30)}${pick([..."+/a"])}${word(random, 33)}`),
      `${word(random, 22)}==`,
    ];
    const kind = pick(["", "RSA ", "OPENSSH "]);
    const key = [`-----BEGIN ${kind}PRIVATE KEY-----`, ...body, `-----END ${kind}PRIVATE KEY-----`];
    const password = drawPassword(random, '\\\\""-');
    const form = keyOf(random, ENTRIES);
    secrets.push(...body, FOUND_UP_TO[form] ? password.split(FOUND_UP_TO[form])[0]! : password);
    return [...ENTRIES[form](key, password), ...plain()];
  };
  return {
    guards: keyOf(random, GUARDS),
    lines: [...plain(), ...some(1 + below(2), entry).flat()],
    secrets,
    end: pick(["\n", "\n", "\r\n"]),
    gutter: chance(0.4) ? "none" : keyOf(random, GUTTERS),
    firstLine: pick([1, 7, 97]),
    /** How many times the file is put in JSON text. */
    nesting: pick([0, 0, 1, 1, 2]),
    /** The result is an object, with the text in it. */
    inObject: chance(0.3),
    spelling: pick(["exact", "exact", "lower", "bare"] as const),
  };
}

export const files: Property<ReturnType<typeof drawFile>> = {
  draw: drawFile,
  async check({ guards, lines, secrets, end, gutter, firstLine, nesting, inObject, spelling }, random) {
    const gutterOf = (i: number) => GUTTERS[gutter](firstLine + i);
    let text = lines.map((line, i) => gutterOf(i) + line).join(end);
    for (let i = 0; i < nesting; i++) text = JSON.stringify({ output: text, exit: 0 });

    // The second time, the request also has the file as it was restored.
    const { saved } = await readAndSave(guards, inObject ? { text } : text, secrets, (request, call) => {
      if (call > 2) return "Saved.";
      let shown = (inObject ? shownIn(request).text : shownIn(request)) as string;
      for (let i = 0; i < nesting; i++) shown = JSON.parse(shown).output;
      const content = shown.split("\n").map((line, i) => line.slice(gutterOf(i).length));
      return { calls: saving(random, content.join("\n").replace(PLACEHOLDER, SPELLINGS[spelling])) };
    });
    assert.deepEqual(saved, [lines.join(end), lines.join(end)]);
  },
};

const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'" };

/** What a reader makes of a text in each spelling, and what such a text cannot hold. */
const READERS: Partial<Record<Spelling, { read(text: string): string; unescaped: RegExp }>> = {
  html: { read: (text) => text.replace(/&#?\w+;/g, (entity) => ENTITIES[entity]), unescaped: /[<>"]|&(?!#?\w+;)/ },
  url: { read: decodeURIComponent, unescaped: /[<>"&/\\]/ },
  markdown: { read: (text) => text.replace(/\\([^A-Za-z\d])/g, "$1"), unescaped: /(?<!\\)[<>*]/ },
};

function drawSpellings(random: Random) {
  return {
    guards: random.pick<Guards>(["mask", "mask", "mask, redact", "redact, mask"]),
    password: drawPassword(random, "&*<>\"'\\/%é"),
    /** A line for each time that the model writes the placeholder. What stands round it only looks like a part of one. */
    lines: some(1 + random.below(4), () => ({
      before: random.pick(["", "It is ", "(", "?q=", "< ", "&lt; ", "100% ", "<SECRET_ "]),
      spelling: keyOf(random, SPELLINGS),
      after: random.pick(["", ".", " now", ")", " >", " &", " %3", " \\"]),
    })),
  };
}

export const spellings: Property<ReturnType<typeof drawSpellings>> = {
  draw: drawSpellings,
  async check({ guards, password, lines }, random) {
    const { saved, items } = await readAndSave(guards, { password }, [password], (request, call) => {
      if (call > 1) return "Saved.";
      const placeholder = shownIn(request).password;
      const said = lines
        .map(({ before, spelling, after }) => before + SPELLINGS[spelling](placeholder) + after)
        .join("\n");
      return { reasoning: deltas(random, said), text: deltas(random, said), calls: saving(random, said) };
    });

    const restored = saved[0]!.split("\n");
    for (const [i, { before, spelling, after }] of lines.entries()) {
      const value = restored[i]!.slice(before.length, restored[i]!.length - after.length);
      const reader = READERS[spelling];
      assert.equal(restored[i], before + value + after);
      assert.equal(reader ? reader.read(value) : value, password);
      if (reader) assert.doesNotMatch(value, reader.unescaped);
    }
    const shown =
      guards === "mask" ? saved[0] : lines.map(({ before, after }) => `${before}[REDACTED]${after}`).join("\n");
    const said = items.flatMap((item) => (item.type === "reasoning" || item.type === "message" ? item.text : []));
    assert.deepEqual(said, ["hello", shown, shown, "Saved."]);
  },
};

function drawCuts(random: Random) {
  const { below, chance, pick } = random;
  return {
    guards: pick<Guards>(["mask", "mask", "mask, redact", "redact, mask"]),
    what: pick(["text", "object", "error", "summary", "summary"] as const),
    between: pick([" ", "/", "\n", '","', " é "]),
    padding: below(TOKEN.length + 3),
    /** A result is kept for the hooks with 64 kB to spare, so a very long one is cut twice. */
    count: chance(0.1) ? 1800 : 60,
    toolResultBytes: 200 + below(600),
  };
}

export const cuts: Property<ReturnType<typeof drawCuts>> = {
  draw: drawCuts,
  async check({ guards, what, between, padding, count, toolResultBytes }) {
    const dots = ".".repeat(padding);
    const long = `${dots} ${(TOKEN + between).repeat(count)} ${dots}`;
    const run = () => {
      if (what === "error") throw new Error(long);
      return what === "object" ? { long } : long;
    };
    // The model repeats what it was last sent, so that a piece which it could read would reach the client too.
    const model = scriptedModel(({ messages }, call) =>
      call === 0 && what !== "summary" ? { calls: [{ name: "read" }] } : JSON.stringify(messages.at(-1)),
    );
    const main = {
      model,
      hooks: GUARDS[guards],
      tools: { read: tool({ description: "", input: z.object({}), run }) },
      ...(what === "summary" && { compaction: { maxTokens: 100, keepLast: 1, model: scriptedModel(() => long) } }),
    };
    await withServer({ agents: { main }, limits: { toolResultBytes } }, async (client) => {
      for (const input of ["word ".repeat(100), "And?"]) {
        const { body } = await client.run({ threadId: "t", input });
        assert.equal(body.status, "completed");
        if (guards !== "mask") assertAbsent("the run", body, TRACES.token);
      }
    });
    assertAbsent("a request", model.requests, TRACES.token);
    // `redact` may leave so little that there is nothing to cut.
    if (guards === "mask") assert.match(JSON.stringify(model.requests), /\[truncated/);
  },
};
