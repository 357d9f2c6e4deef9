import type { ServerResponse } from "node:http";
import { type HttpHookOptions, httpHook } from "hookline";
import { testRun } from "hookline/testing";
import { describe, expect, test, vi } from "vitest";
import { calling, spyTool } from "../support/tools.ts";
import { service, shellAgent } from "../tools/harness.ts";

async function consult(answer: (response: ServerResponse) => void, options?: Partial<HttpHookOptions>) {
  const { url, requests } = await service(answer);
  const hook = httpHook({ name: "policy", on: "PreToolUse", url: `${url}/?key=private`, ...options });
  const [result] = await (await shellAgent(["echo hi"], [hook])).results();
  return { result: result!, requests };
}

describe("httpHook", () => {
  test("posts the event with its headers, and an empty answer lets the call run", async () => {
    const { result, requests } = await consult((response) => response.end(), { headers: { authorization: "key" } });
    expect(result.status).toBe("ok");
    expect(requests).toMatchObject([
      {
        headers: { authorization: "key", "content-type": "application/json" },
        body: { hook_event_name: "PreToolUse", tool_name: "shell", tool_input: { command: "echo hi" } },
      },
    ]);
  });

  test("obeys the answer, with or without a BOM", async () => {
    const denied = await consult((response) => response.end('\uFEFF{"decision":"block","reason":"not today"}\r\n'));
    expect(JSON.stringify(denied.result)).toMatch(/blocked.*not today/);
    const answer = JSON.stringify({ hookSpecificOutput: { updatedInput: { command: "echo ho" } } });
    expect((await consult((response) => response.end(answer))).result.output.stdout).toBe("ho\n");
  });

  test.each([
    ["the order of its keys", { b: [{ d: 3, c: 2 }], a: 1 }, 1],
    ["a value", { b: [{ d: 2, c: 3 }], a: 1 }, 2],
    ["a key", { b: [{ e: 3, c: 2 }], a: 1 }, 2],
  ])("is asked again only if a later hook has really changed the input: %s", async (_, input, asked) => {
    const { url, requests } = await service((response) => response.end());
    const hooks = [
      httpHook({ name: "policy", on: "PreToolUse", url }),
      { name: "rewrite", transformToolInput: () => ({ input }) },
    ];
    const tools = { use: spyTool() };
    await testRun({ tools, hooks }, [calling("use", { a: 1, b: [{ c: 2, d: 3 }] }), "Done"]);
    expect(requests).toHaveLength(asked);
  });

  test.each<[string, (response: ServerResponse) => void, Partial<HttpHookOptions>?]>([
    ["HTTP 500", (response) => response.writeHead(500).end("private")],
    ["HTTP 307", (response) => response.writeHead(307, { location: "/elsewhere" }).end()],
    ["other than a JSON object", (response) => response.end("<html>private")],
    ["invalid JSON", (response) => response.end("{private")],
    ["more than", (response) => response.end(" ".repeat(5_000_000))],
    ["could not be reached", (response) => response.destroy()],
    ["timed out", (response) => response.write("{"), { timeoutMs: 100 }],
  ])("fails closed: %s", async (reason, answer, options) => {
    const { result } = await consult(answer, options);
    expect(JSON.stringify(result)).toMatch(new RegExp(`blocked.*policy.*${reason}`));
    expect(JSON.stringify(result)).not.toContain("private");
  });

  test("in the background it is sent the receipt, and is not waited for", async () => {
    const { result, requests } = await consult(() => {}, { on: "PostToolUse", background: true });
    expect(result.status).toBe("ok");
    await vi.waitFor(() => expect(requests[0]?.body.execution_receipt.stdout).toBe("hi\n"), 10_000);
  });

  test("a bad URL or header stops startup", () => {
    expect(() => httpHook({ name: "a", on: "Stop", url: "localhost:9000" })).toThrow(/url: Must be an http/);
    const headers = { key: "a\nb" };
    expect(() => httpHook({ name: "a", on: "Stop", url: "http://localhost", headers })).toThrow(/headers\.key/);
  });
});
