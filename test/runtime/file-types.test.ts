import { anthropic, redact, tool } from "hookline";
import { expect, test } from "vitest";
import * as z from "zod";
import { refusal } from "../models/strict.ts";
import { anthropicMessage, block, serve as serveProvider } from "../models/support.ts";
import { serve, serveScript } from "../support/app.ts";

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const PNG_URL = `data:image/jpeg;base64,${PNG}`;
const asking = (mediaType: string, data: string) => ({
  input: [{ role: "user", content: "What is this?", files: [{ mediaType, data }] }],
});

test.each([
  ["image/jpeg", atob(PNG), "image/png"],
  ["application/octet-stream", atob(PNG), "image/png"],
  ["text/plain", atob(PNG), "image/png"],
  ["application/octet-stream", "\xff\xd8\xff\xe0\0\x10JFIF\0\x01", "image/jpeg"],
  ["image/png", "GIF89a\x01\0\x01\0", "image/gif"],
  ["image/png", "RIFF\n\0\0\0WEBPVP8 ", "image/webp"],
  ["image/jpeg", "\0\0\0\x18ftypheic", "image/heic"],
  ["image/png", "%PDF-1.7\n", "application/pdf"],
  ["image/x-new", "nothing known", "image/x-new"],
])("a file labelled %s is sent and stored as what its bytes are (%#)", async (label, bytes, mediaType) => {
  const { run, model, request } = await serveScript(["ok"], { accepts: ["files"] });
  const { threadId } = (await run(asking(label, btoa(bytes)))).body;
  expect(model.requests[0]!.messages[0]!.files).toEqual([{ mediaType, data: btoa(bytes) }]);
  expect(await (await request("GET", `/v1/threads/${threadId}/items`)).text()).toContain(`"${mediaType}"`);
});

test("a text that begins as an image does still passes the filters", async () => {
  const { run, request } = await serveScript(
    ["ok"],
    { accepts: ["files"] },
    { hooks: [redact({ values: ["hunter2"] })] },
  );
  const { threadId } = (await run(asking("text/plain", btoa("GIF89a hunter2")))).body;
  const items = await (await request("GET", `/v1/threads/${threadId}/items`)).text();
  const id = /"files":\[\{"id":"([^"]+)"/.exec(items)![1];
  expect(await (await request("GET", `/v1/files/${id}`)).text()).toBe("GIF89a [REDACTED]");
});

/** A server in front of a Claude that refuses a PNG under another type, and calls `shot` if it is asked to look. */
async function serveClaude() {
  const { baseUrl, requests } = await serveProvider(({ body }) => {
    const sent = JSON.stringify(body.messages);
    if (sent.includes("image/jpeg")) return refusal("Image does not match the provided media type image/jpeg");
    const looks = body.messages.length === 1 && sent.includes("Look");
    const frames = looks
      ? anthropicMessage("tool_use", block.call("shot", "{}"))
      : anthropicMessage("end_turn", block.text("ok"));
    return [{ frames }, { end: true }];
  });
  const shot = tool({
    description: "",
    input: z.object({}),
    run: (_, ctx) => ctx.showFile({ mediaType: "image/jpeg", data: PNG }),
  });
  const model = anthropic({ baseUrl, model: "m" });
  const server = await serve({ agents: { main: { model, tools: { shot }, accepts: ["files", "tools", "settings"] } } });
  return { ...server, lastSent: () => JSON.stringify(requests.at(-1)!.body) };
}

const user = (...content: object[]) => ({ role: "user", content });
const image = { type: "image", source: { type: "base64", media_type: "image/jpeg", data: PNG } };

test.each<[string, string, object]>([
  ["chat", "/v1/chat/completions", { messages: [user({ type: "image_url", image_url: { url: PNG_URL } })] }],
  ["Responses", "/v1/responses", { input: [user({ type: "input_image", image_url: PNG_URL })] }],
  ["Messages", "/v1/messages", { max_tokens: 9, messages: [user(image)] }],
  [
    "a caller's result",
    "/v1/messages",
    {
      max_tokens: 9,
      tools: [{ name: "own", input_schema: { type: "object" } }],
      messages: [
        { role: "user", content: "Go" },
        { role: "assistant", content: [{ type: "tool_use", id: "a", name: "own", input: {} }] },
        user({ type: "tool_result", tool_use_id: "a", content: [image] }),
      ],
    },
  ],
  ["showFile", "/v1/chat/completions", { messages: [{ role: "user", content: "Look" }] }],
])("a PNG that is labelled image/jpeg reaches the provider: %s", async (_, path, body) => {
  const { request, lastSent } = await serveClaude();
  expect((await request("POST", path, { model: "main", ...body })).status).toBe(200);
  expect(lastSent()).toContain(`"media_type":"image/png","data":"${PNG}"`);
});
