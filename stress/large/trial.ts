// What a case is written with.

import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import type { Run } from "../../src/schema/runs.ts";
import { api } from "../../test/support/api.ts";
import { DONE, type Provider, type Reply } from "./provider.ts";

export const MIB = 2 ** 20;
const PATIENCE_MS = 60_000;

/** It throws if an answer is wrong. */
export type Case = (trial: Trial) => Promise<unknown>;

/** Cases by name. A name that ends in "!" marks one that `--short` runs too. */
export type Cases = Record<string, Case>;

export type Trial = ReturnType<typeof startTrial>;

export interface Answer {
  status: number;
  text: string;
}

/** How long a process's main thread has run, and how long it has waited for a core. */
export function threadTimes(pid: number) {
  const [cpu = 0, queued = 0] = readFileSync(`/proc/${pid}/task/${pid}/schedstat`, "utf8").split(" ").map(Number);
  return { cpuMs: cpu / 1e6, queuedMs: queued / 1e6 };
}

/** Each trial is a new user's, so that it meets nothing that another has stored. */
export function startTrial(server: { url: string; pid: number }, { script }: Provider, masks: boolean) {
  const user = `u${crypto.randomUUID().slice(0, 8)}`;
  Object.assign(script, { replies: [], heard: "" });

  function as(name: string, tenant = "large") {
    const client = api(server.url).as(`${tenant}.${name}`);
    const request = (method: string, path: string, body?: unknown, headers?: Record<string, string>) =>
      client.request(method, path, body, headers, AbortSignal.timeout(PATIENCE_MS));
    async function send(...args: Parameters<typeof request>): Promise<Answer> {
      const response = await request(...args);
      return { status: response.status, text: await response.text() };
    }
    const post = (path: string, body: unknown, headers?: Record<string, string>) => send("POST", path, body, headers);
    return {
      request,
      send,
      post,
      get: (path: string) => send("GET", path),
      /** The entries of every page of a list. */
      async all(path: string) {
        const pages = [JSON.parse(ok(await send("GET", path)))];
        while (pages.at(-1).nextCursor) {
          pages.push(JSON.parse(ok(await send("GET", `${path}&cursor=${pages.at(-1).nextCursor}`))));
        }
        return pages.flatMap(({ data }) => data);
      },
      /** A blocking run, in which the model gives these replies. */
      run(fields: object, ...replies: Reply[]) {
        script.replies = replies;
        return post("/v1/runs", { agent: "main", input: "hi", ...fields });
      },
    };
  }

  return {
    ...as(user),
    as,
    user,
    masks,
    url: server.url,
    headers: { authorization: `Bearer large.${user}` },
    other: as("bob", "other"),
    cpuMs: () => threadTimes(server.pid).cpuMs,
    /** Sets the model's next replies. */
    model: (...replies: Reply[]) => void Object.assign(script, { replies }),
    /** The body of the model's last request. */
    heard: () => script.heard,
  };
}

const brief = (value: unknown) => String(JSON.stringify(value)).slice(0, 400);

/** Unlike `assert`, it makes no diff, which for these values would take minutes. */
export function same(actual: unknown, expected: unknown): void {
  if (!isDeepStrictEqual(actual, expected)) throw new Error(`got ${brief(actual)}, not ${brief(expected)}`);
}

export function has(text: unknown, part: string): void {
  if (!String(text).includes(part)) throw new Error(`${brief(part)} is not in ${brief(text)}`);
}

export const countOf = (text: string, part: string | RegExp): number => text.split(part).length - 1;

export function ok({ status, text }: Answer): string {
  if (status !== 200) throw new Error(`got ${status} ${text.slice(0, 400)}`);
  return text;
}

export function refused({ status, text }: Answer, expected: number, words: string): void {
  if (status !== expected) throw new Error(`got ${status}, not ${expected}: ${text.slice(0, 400)}`);
  has(JSON.parse(text).error.message, words);
}

export function runOf(answer: Answer, status: Run["status"]): Run {
  const run: Run = JSON.parse(ok(answer));
  same([run.status, run.error], [status, null]);
  return run;
}

export function completed(answer: Answer, output = DONE): Run {
  const run = runOf(answer, "completed");
  same(run.output, output);
  return run;
}

export const resultsOf = ({ items }: Run) => items.filter((item) => item.type === "tool_result");

/** The events of a stream that have this type. */
export function eventsOf(answer: Answer, type: string) {
  const lines = ok(answer).split("\n");
  return lines.filter((line) => line.includes(`"type":"${type}"`)).map((line) => JSON.parse(line.slice(6)));
}

export const list = <T>(length: number, make: (i: number) => T): T[] => Array.from({ length }, (_, i) => make(i));

export const copies = <T>(length: number, value: T): T[] => Array(length).fill(value);

export const key = (i: number): string => `${i.toString(36)}_`;

export const wide = (width: number, value: unknown = 0) => Object.fromEntries(list(width, (i) => [key(i), value]));

export const nested = (depth: number, wrap: (inner: unknown) => unknown = (inner) => [inner], leaf: unknown = 0) =>
  copies(depth, 0).reduce(wrap, leaf);

/** Plain words of just this length. */
export const words = (length: number): string => "".padEnd(length, "word ");
