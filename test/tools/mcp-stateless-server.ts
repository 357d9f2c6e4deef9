// An MCP server, on the official SDK, that speaks only revision 2026-07-28.

import { writeFileSync } from "node:fs";
import { createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";

const text = (text: string) => ({ content: [{ type: "text" as const, text }] });

function create() {
  const server = new McpServer({ name: "stateless", version: "1" });
  const region = z.string().meta({ "x-mcp-header": "Region" });
  server.registerTool("where", { inputSchema: z.object({ region }) }, ({ region }) => text(region));
  server.registerTool("list", { outputSchema: z.array(z.number()) }, () => ({
    ...text("[1, 2]"),
    structuredContent: [1, 2],
  }));
  server.registerTool("later", {}, ({ mcpReq }) =>
    mcpReq.requestState() ? text("now") : inputRequired({ requestState: "put off" }),
  );
  server.registerTool("die", {}, () => process.exit(1));
  server.registerTool("hang", {}, async ({ mcpReq }) => {
    writeFileSync("pid", `${process.pid}\n`);
    await new Promise((resolve) => mcpReq.signal.addEventListener("abort", resolve));
    writeFileSync("cancelled", "");
    return text("");
  });
  return server;
}

const responseMode = process.argv[2] as "json" | "sse" | undefined;
if (!responseMode) serveStdio(create, { legacy: "reject" });
else {
  const handler = createMcpHandler(create, { legacy: "reject", responseMode });
  const fetch = (request: Request) =>
    request.headers.get("x-key") === "open" ? handler.fetch(request) : new Response("private", { status: 401 });
  console.log(Bun.serve({ hostname: "127.0.0.1", port: 0, fetch }).port);
}
