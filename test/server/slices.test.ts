import { expect, onTestFinished, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";

test.each(["", "a"])("a frame that is written in slices keeps every character, after %j", async (start) => {
  const text = start + "😀".repeat(100_000);
  const server = await serveScript([[text]]);
  expect((await server.stream()).text === text).toBe(true);
});

test("a large JSON response is written in slices, with the headers of a small one", async () => {
  const text = "😀\n".repeat(800_000);
  const server = await serveScript([text, text, "ok"]);
  const json = vi.spyOn(Response, "json");
  onTestFinished(() => json.mockRestore());
  const { body: run, headers } = await server.run();
  const cancelled = await server.post(`/v1/runs/${run.id}/cancel`);
  const { data } = await server.get(`/v1/threads/${run.threadId}/items`);
  const chat = await server.post("/v1/chat/completions", { messages: [{ role: "user", content: "hi" }] });

  const texts = [run.output, cancelled.body.output, data[1].text, chat.body.choices[0].message.content];
  expect(texts.map((one) => one === text)).toEqual([true, true, true, true]);
  expect(json.mock.calls.filter(([value]) => JSON.stringify(value).length > text.length).length).toBe(0);
  expect(headers.get("x-run-id")).toBe(run.id);
  expect(headers.get("content-type")).toBe((await server.run()).headers.get("content-type"));
});

test.each(["utf8", "utf16le"] as const)("a large body in %s is decoded in slices", async (encoding) => {
  const input = "é😀".repeat(500_000);
  const server = await serveScript(["ok"]);
  const body = Buffer.from(`\ufeff${JSON.stringify({ input })}`, encoding);
  const decode = vi.spyOn(TextDecoder.prototype, "decode");
  onTestFinished(() => decode.mockRestore());
  await fetch(`${server.url}/v1/runs`, { method: "POST", body });
  expect(server.model.requests[0].messages[0].content === input).toBe(true);
  expect(decode).toHaveBeenCalled();
  expect(Math.max(...decode.mock.calls.map(([bytes]) => bytes?.byteLength ?? 0))).toBeLessThan(body.length / 2);
});
