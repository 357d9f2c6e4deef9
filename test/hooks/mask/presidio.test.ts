import { testRun } from "hookline/testing";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { echo, untagged } from "./support.ts";

const NAMES = /Ada Lovelace|𠮷田/gu;

/** Presidio's `/analyze`: it needs a JSON content type, a text and a language that it has, and counts code points. */
async function analyze(request: Request) {
  const refuse = (status: number, error: string) => Response.json({ error }, { status });
  if (new URL(request.url).pathname !== "/analyze") return refuse(404, "not found");
  if (request.method !== "POST") return refuse(405, "method not allowed");
  if (request.headers.get("content-type") !== "application/json") return refuse(500, "not JSON");
  const { text, language, entities = ["PERSON"], score_threshold = 0 } = await request.json();
  if (!text || language !== "en" || text.includes("overload")) return refuse(500, "cannot analyze");
  const points = (units: number) => [...text.slice(0, units)].length;
  const found = [...text.matchAll(NAMES)].map(({ 0: name, index }) => ({
    analysis_explanation: null,
    entity_type: "PERSON",
    start: points(index),
    end: points(index + name.length),
    score: 0.85,
  }));
  return Response.json(found.filter((one) => entities.includes(one.entity_type) && one.score >= score_threshold));
}

let presidio: ReturnType<typeof Bun.serve>;
let config: object;

beforeAll(async () => {
  presidio = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: analyze });
  vi.stubEnv("PRESIDIO_URL", presidio.url.href);
  config = (await import("../../../examples/presidio.ts")).default;
  vi.unstubAllEnvs();
});
afterAll(() => presidio.stop(true));

test("the Presidio example masks names, also after characters that JavaScript counts twice", async () => {
  const input = "😀😀 Ada Lovelace met 𠮷田";
  const { requests, text } = await testRun(config, echo, { input });
  expect([untagged(echo(requests[0])), text]).toEqual(["😀😀 <PERSON> met <PERSON>", input]);
});

test("and sends nothing when Presidio fails", async () => {
  const { requests, run } = await testRun(config, echo, { input: "Ada Lovelace, overload" });
  expect([requests, run.status]).toEqual([[], "failed"]);
});
