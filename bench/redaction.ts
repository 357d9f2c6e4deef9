// bun bench/redaction.ts [--gitleaks gitleaks.toml] [--only pattern]
// What redact() costs, in CPU time a character and as a multiple of a bare table walk over the same text.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { redact } from "../src/builtins/redact/redact.ts";
import { gitleaksRules } from "../src/gitleaks.ts";
import type { Hook } from "../src/hooks/types.ts";

const { values } = parseArgs({ options: { gitleaks: { type: "string" }, only: { type: "string" } } });

const LENGTH = 1_000_000;
const SLICE = 4096;

/** Flat, as a text that was read from a socket is. */
const fill = (unit: string) => Buffer.from(unit.repeat(Math.ceil(LENGTH / unit.length)).slice(0, LENGTH)).toString();

/** The pieces in a random order, which is another one in each round, so that no round learns from the last. */
const soup = (pieces: string[]) => (round: number) => {
  const bytes = createHash("shake256", { outputLength: LENGTH }).update(String(round)).digest();
  return fill(Array.from(bytes, (byte) => pieces[byte % pieces.length]).join(""));
};

const docs = join(import.meta.dirname, "../docs");
const pages = readdirSync(docs, { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".md"));
const prose = fill(pages.map((name) => readFileSync(join(docs, name), "utf8")).join("\n"));
const library = join(import.meta.dirname, "../node_modules/@types/node");
const types = readdirSync(library).filter((name) => name.endsWith(".d.ts"));
const sources = types.map((name) => readFileSync(join(library, name), "utf8")).join("\n");
/** Another part in each round. */
const code = (round: number) => fill(sources.slice((round * sources.length) / 5));
const repeated = (unit: string) => [JSON.stringify(unit), () => fill(unit)] as const;

const TEXTS: (readonly [string, (round: number) => string])[] = [
  ["prose", () => prose],
  ["code", code],
  ["base64", soup([..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"])],
  ["random ASCII", soup(Array.from({ length: 95 }, (_, i) => String.fromCharCode(32 + i)))],
  ["random digits", soup([..."0123456789012345 -.(+"])],
  ["random addresses", soup([..."aaab1._-@"])],
  ["random prefixes", soup("sk- ghp_ eyJ AKIA AIza xoxb- glpat- hvs. SG. a 1 B - _ .".split(" ").concat(" "))],
  ["random labels", soup("password token key secret Bearer cookie = : \" ' a1 x _ , \\ \n".split(" ").concat(" "))],
  ["one endless secret", () => fill(`password=${"a".repeat(LENGTH)}`)],
  ...[
    "a_b-c.d_",
    "sk-",
    "4111 ",
    "a@b.cc ",
    "password=",
    "pwd=a1b2 ",
    "token: string, ",
    'pw:"a"',
    "GB82 ",
    "key=a,",
    "-",
  ].map(repeated),
];

function cpuNs(work: () => void): number {
  const before = process.cpuUsage();
  work();
  const { user, system } = process.cpuUsage(before);
  return ((user + system) * 1000) / LENGTH;
}

const table = Int32Array.from({ length: 64 * 128 }, (_, i) => ((i * 7 + (i >> 7)) % 64) * 128);
let sink = 0;

function walk(text: string): void {
  let state = 0;
  for (let i = 0; i < text.length; i++) state = table[state + (text.charCodeAt(i) & 127)]!;
  sink += state;
}

function filter(hook: Hook, text: string, size: number): void {
  const open = hook.onText!({ channel: "text" } as never) as { push(text: string): string; flush(): string };
  for (let i = 0; i < text.length; i += size) sink += open.push(text.slice(i, i + size)).length;
  sink += open.flush().length;
}

/** The best of five rounds, since the CPU time of a process includes its compiler's. */
function measure(make: (round: number) => string, work: (text: string) => void): number {
  const texts = [0, 1, 2, 3, 4].map(make);
  return Math.min(...texts.map((text) => cpuNs(() => work(text))));
}

const hooks: Record<string, Hook> = { secrets: redact(), "both presets": redact({ presets: ["secrets", "pii"] }) };
const first = cpuNs(() => filter(hooks.secrets!, prose.slice(0, 1000), 4));
console.log(`The first 1,000 characters, with compiling: ${((first * LENGTH) / 1e6).toFixed(0)} ms\n`);
if (values.gitleaks) hooks.gitleaks = redact({ patterns: gitleaksRules(readFileSync(values.gitleaks, "utf8")) });

// Until the engine has compiled the loops, the first row would measure its interpreter.
for (let round = 0; round < 10; round++) {
  walk(prose);
  for (const hook of Object.values(hooks)) filter(hook, prose, SLICE);
}

console.log(`| ns a character | table walk | ${Object.keys(hooks).join(" | ")} |`);
console.log(`|${"---|".repeat(Object.keys(hooks).length + 2)}`);
for (const [name, make, size = SLICE] of [...TEXTS, ["prose in deltas of 4", () => prose, 4] as const]) {
  if (values.only && !name.match(values.only)) continue;
  const bare = measure(make, walk);
  const costs = Object.values(hooks).map((hook) => measure(make, (text) => filter(hook, text, size)));
  const cells = costs.map((cost) => `${cost.toFixed(1)} (${(cost / bare).toFixed(1)}×)`);
  console.log(`| ${name} | ${bare.toFixed(1)} | ${cells.join(" | ")} |`);
}
process.exit(sink > 0 ? 0 : 1);
