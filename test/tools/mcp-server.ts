// An MCP server that misbehaves on request, in ways that the reference server does not.

import { writeFileSync } from "node:fs";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/webStandardStreamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const PAGES = [
  ["pid", "die", "hang", "freeze", "pair"],
  ["throw", "refuse", "files.read/all"],
];

const pair = { type: "array", prefixItems: [{ type: "string" }, { type: "number" }], items: false };
const properties = { pair, day: { type: "string", format: "date" }, twice: { pattern: "(a)\\1" } };
const PAIR = { inputSchema: { type: "object", properties }, outputSchema: { type: "object", properties } };

/** The cursor that follows the first page, and the second. By the specification, an empty one is not the end. */
const CURSORS = { next: ["", undefined], end: ["next", ""], refused: ["next", ""] };
const { EMPTY_CURSOR = "next" } = process.env;
const cursors = CURSORS[EMPTY_CURSOR as keyof typeof CURSORS];

const server = new Server({ name: "unruly", version: "1" }, { capabilities: { tools: {}, logging: {} } });

server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
  if (params?.cursor === "" && EMPTY_CURSOR === "refused") throw new Error("Invalid cursor");
  const page = params?.cursor === cursors[0] ? 1 : 0;
  const tools = PAGES[page]!.map((name) => ({
    name,
    inputSchema: { type: "object" as const },
    ...(name === "pair" && PAIR),
    ...(name === "throw" && { annotations: { destructiveHint: true } }),
  }));
  return { tools, nextCursor: cursors[page] };
});

server.setRequestHandler(CallToolRequestSchema, async ({ params: { name, arguments: input } }, { signal }) => {
  console.error("private");
  await server.sendLoggingMessage({ level: "error", data: "private" });
  if (name === "die") process.exit(1);
  if (name === "freeze") Bun.sleepSync(600_000);
  if (name === "pair") return input?.result ?? { content: [], structuredContent: input };
  if (name === "throw") throw new Error("private");
  if (name === "refuse") return { isError: true, content: [{ type: "text", text: "private" }] };
  if (name === "hang") {
    writeFileSync("pid", `${process.pid}\n`);
    await new Promise((resolve) => signal.addEventListener("abort", resolve));
    writeFileSync("cancelled", "");
  }
  return { content: [{ type: "text", text: name === "pid" ? `${process.pid}` : name }] };
});

const port = process.argv[2];
if (port === undefined) await server.connect(new StdioServerTransport());
else {
  const transport = new WebStandardStreamableHTTPServerTransport({ sessionIdGenerator: () => crypto.randomUUID() });
  await server.connect(transport);
  const fetch = (request: Request) =>
    request.headers.get("x-key") === "open"
      ? transport.handleRequest(request)
      : new Response("private", { status: 401 });
  console.log(Bun.serve({ hostname: "127.0.0.1", port: Number(port), fetch }).port);
}
