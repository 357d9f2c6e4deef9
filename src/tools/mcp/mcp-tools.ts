import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import {
  type Tool as Listing,
  type ListToolsResult,
  ListToolsResultSchema,
  McpError,
} from "@modelcontextprotocol/sdk/types.js";
import * as z from "zod";
import { ConfigError } from "../../schema/errors.ts";
import { HttpHeaders, HttpUrl } from "../../schema/http.ts";
import { isRecord, type JsonObject } from "../../schema/json.ts";
import { TimeoutMs } from "../../schema/timeout.ts";
import { parseOptions, unknownName } from "../../util/mistakes.ts";
import type { Tool } from "../tool.ts";
import { type Connection, connection } from "./connection.ts";
import { remoteTool } from "./remote-tool.ts";

interface Selection {
  /** Put before each tool's name, as written. */
  prefix?: string;
  /** Only these tools, by the server's names. */
  include?: string[];
  /** All but these tools, by the server's names. */
  exclude?: string[];
  /** Replaces `limits.toolMs` for these tools. */
  timeoutMs?: number;
}

interface LocalServer {
  command: string;
  args?: string[];
  /** Added to `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`, which are all that the server inherits. */
  env?: Record<string, string>;
  cwd?: string;
}

interface RemoteServer {
  /** A Streamable HTTP endpoint. */
  url: string;
  headers?: Record<string, string>;
}

export type McpToolsOptions = (LocalServer | RemoteServer) & Selection;

const selection = {
  prefix: z
    .string()
    .regex(/^[\w-]{0,63}$/, "Must be at most 63 of A-Z a-z 0-9 _ -")
    .optional(),
  include: z.array(z.string()).optional(),
  exclude: z.array(z.string()).optional(),
  timeoutMs: TimeoutMs.optional(),
};

const Local = z.strictObject({
  command: z.string("Must be the program to start, unless there is a url").min(1),
  args: z.array(z.string()).optional(),
  env: z.record(z.string(), z.string()).optional(),
  cwd: z.string().optional(),
  ...selection,
});

const Remote = z.strictObject({ url: HttpUrl, headers: HttpHeaders.optional(), ...selection });

/** Connects to an MCP server and gives its tools, to spread into an agent's `tools`. */
export async function mcpTools(options: McpToolsOptions): Promise<Record<string, Tool<JsonObject>>> {
  const schema = isRecord(options) && "url" in options ? Remote : Local;
  const settings = parseOptions<McpToolsOptions>(schema, options, "mcpTools()");
  const server = connection(() =>
    "url" in settings
      ? new StreamableHTTPClientTransport(new URL(settings.url), { requestInit: { headers: settings.headers } })
      : // What a server prints is a tool's output, and no hook would see it on its way to the log.
        new StdioClientTransport({ ...settings, stderr: "ignore" }),
  );

  try {
    const listings = [...select(await listTools(server), settings)];
    return Object.fromEntries(
      listings.map(([name, listing]) => [name, remoteTool(listing, server, settings.timeoutMs)]),
    );
  } catch (error) {
    await server.close();
    // The rest of a URL, like a command's arguments, may hold a key.
    const label = "url" in settings ? new URL(settings.url).origin : settings.command;
    const reason = error instanceof ConfigError ? error.message : `could not list its tools (${cause(error)})`;
    throw new ConfigError(`mcpTools() for ${label}: ${reason}`);
  }
}

/** Says what went wrong without quoting the server. */
function cause(error: unknown): string {
  if (error instanceof McpError) return `MCP error ${error.code}; run the server by itself to see what it prints`;
  const { code, name, cause: inner } = error as Error & { code?: unknown };
  if (typeof code === "number") return code > 0 ? `HTTP ${code}` : "not an MCP endpoint";
  if (typeof code === "string") return code;
  return inner instanceof Error ? cause(inner) : name;
}

async function listTools(server: Connection): Promise<Listing[]> {
  const listings: Listing[] = [];
  const seen = new Set<string | undefined>();
  let cursor: string | undefined;
  do {
    seen.add(cursor);
    const request = { method: "tools/list", params: { cursor } };
    const page: ListToolsResult = await server.send((client) => client.request(request, ListToolsResultSchema));
    listings.push(...page.tools);
    cursor = page.nextCursor;
  } while (cursor && !seen.has(cursor));
  // These can only be started and polled, not called.
  return listings.filter(({ execution }) => execution?.taskSupport !== "required");
}

/** The chosen tools, by names that every model provider accepts. */
function select(listings: Listing[], { prefix = "", include, exclude = [] }: Selection): Map<string, Listing> {
  const offered = listings.map(({ name }) => name);
  const unknown = [...(include ?? []), ...exclude].find((name) => !offered.includes(name));
  if (unknown !== undefined) throw new ConfigError(unknownName("tool", unknown, offered));

  const chosen = new Map<string, Listing>();
  for (const listing of listings) {
    if (exclude.includes(listing.name) || include?.includes(listing.name) === false) continue;
    const name = (prefix + listing.name).replace(/[^\w-]/g, "_").slice(0, 64);
    const rival = chosen.get(name)?.name;
    if (rival) throw new ConfigError(`"${rival}" and "${listing.name}" would both be named "${name}"; exclude one`);
    chosen.set(name, listing);
  }
  if (chosen.size === 0) throw new ConfigError("there is no tool to use");
  return chosen;
}
