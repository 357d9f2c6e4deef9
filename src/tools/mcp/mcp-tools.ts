import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { McpError, ResultSchema, ToolSchema } from "@modelcontextprotocol/sdk/types.js";
import * as z from "zod";
import { ConfigError } from "../../schema/errors.ts";
import { isRecord, type Json, JsonObject } from "../../schema/json.ts";
import { HttpHeaders, HttpUrl, MAX_TIMER_MS, TimeoutMs } from "../../schema/options.ts";
import { slicedIfHeavy } from "../../util/large-json.ts";
import { type Mistake, parseOptions, unknownName } from "../../util/mistakes.ts";
import { safeParseInSteps } from "../../util/validate.ts";
import { compileSchema, type Validator } from "../json-schema.ts";
import { type Tool, ToolFailure } from "../tool.ts";
import { type Connection, connection } from "./connection.ts";
import { CallToolResult, imagesOf, outputOf } from "./result.ts";
import { StatelessHttpTransport } from "./stateless-http.ts";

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
  let listings: Listing[] = [];
  const server = connection((isStateless) => {
    // What a server prints is a tool's output, and no hook would see it on its way to the log.
    if (!("url" in settings)) return new StdioClientTransport({ ...settings, stderr: "ignore" });
    const { url, headers } = settings;
    return isStateless
      ? new StatelessHttpTransport(url, headers, (tool) => listings.find(({ name }) => name === tool)?.inputSchema)
      : new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });
  });

  try {
    const tools = new Map<string, Tool<JsonObject>>();
    listings = await listTools(server);
    for (const [name, listing] of select(listings, settings)) {
      tools.set(name, await remoteTool(listing, server, settings.timeoutMs));
    }
    return Object.fromEntries(tools);
  } catch (error) {
    await server.close();
    // The rest of a URL, like a command's arguments, may hold a key.
    const label = "url" in settings ? new URL(settings.url).origin : settings.command;
    const reason = error instanceof ConfigError ? error.message : `could not list its tools (${describeError(error)})`;
    throw new ConfigError(`mcpTools() for ${label}: ${reason}`);
  }
}

/** Says what went wrong without quoting the server. */
function describeError(error: unknown): string {
  if (error instanceof McpError) return `MCP error ${error.code}; run the server by itself to see what it prints`;
  const { code, name, cause: inner } = error as Error & { code?: unknown };
  if (typeof code === "number") return code > 0 ? `HTTP ${code}` : "not an MCP endpoint";
  if (typeof code === "string") return code;
  return inner instanceof Error ? describeError(inner) : name;
}

/** Since revision 2026-07-28, a result's schema may be of any type. */
const Listing = ToolSchema.extend({ outputSchema: z.looseObject({}).optional() });
type Listing = z.infer<typeof Listing>;

const Page = ResultSchema.extend({ tools: z.array(Listing), nextCursor: z.string().nullish() });

/** The tools on all of a server's pages. */
async function listTools(server: Connection): Promise<Listing[]> {
  const listings: Listing[] = [];
  const seen = new Set<string | undefined>();
  let cursor: string | undefined;
  // An empty cursor is one like any other, but some servers mean the end by it. Those refuse it, or begin again.
  while (!seen.has(cursor)) {
    seen.add(cursor);
    const request = { method: "tools/list", params: { cursor } };
    const page = await server
      .send((client) => client.request(request, Page))
      .catch((error) => (cursor === "" && error instanceof McpError ? undefined : Promise.reject(error)));
    const known = new Set(listings.map(({ name }) => name));
    listings.push(...(page?.tools ?? []).filter(({ name }) => !known.has(name)));
    cursor = page?.nextCursor ?? undefined;
  }
  // A tool that requires a task can only be started and polled, not called, so it is left out.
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
    const taken = chosen.get(name)?.name;
    if (taken) throw new ConfigError(`"${taken}" and "${listing.name}" would both be named "${name}"; exclude one`);
    chosen.set(name, listing);
  }
  if (chosen.size === 0) throw new ConfigError("there is no tool to use");
  return chosen;
}

async function remoteTool(
  listing: Listing,
  server: Connection,
  timeoutMs: number | undefined,
): Promise<Tool<JsonObject>> {
  const [inputs, outputs] = [await validator(listing, "inputSchema"), await validator(listing, "outputSchema")];
  return {
    description: listing.description ?? listing.title ?? "",
    input: inputType(inputs),
    parameters: listing.inputSchema as JsonObject,
    ...(listing.annotations && { annotations: listing.annotations }),
    timeoutMs,
    close: server.close,

    async run(input, ctx) {
      const result = await callTool(server, listing.name, input, ctx.signal);
      if (ctx.observed) ctx.attach("mcp_result", result);
      const errors = result.isError
        ? []
        : (await outputs.check((result.structuredContent ?? null) as Json)).map(sentence);
      if (errors.length > 0) throw failure(`Its structured content does not fit its schema: ${errors.join("; ")}`);
      for (const image of imagesOf(result)) ctx.showFile(image);
      const output = await slicedIfHeavy(result, outputOf(result));
      if (result.isError) throw new ToolFailure("The MCP tool reported an error", output);
      return output;
    },
  };
}

/** The SDK's own `callTool` is not used: it validates results as draft-07, and only for the last page of tools. */
async function callTool(
  server: Connection,
  name: string,
  input: JsonObject,
  signal: AbortSignal,
): Promise<CallToolResult> {
  const request = { method: "tools/call", params: { name, arguments: input } };
  // The runtime enforces the tool's timeout through the signal, so the SDK's own timeout is put out of reach.
  const options = { signal, timeout: MAX_TIMER_MS };
  try {
    const result = await server.send((client) => client.request(request, ResultSchema, options), signal);
    const { data, error } = await slicedIfHeavy(result, safeParseInSteps(CallToolResult, result));
    if (error) throw error;
    return data;
  } catch (error) {
    throw failure((error as Error).message);
  }
}

/** The reason may quote the server, so it goes in the output, which passes the hooks. */
function failure(reason: string): ToolFailure {
  return new ToolFailure("The MCP call failed", `The MCP call failed: ${reason}`);
}

async function validator(listing: Listing, which: "inputSchema" | "outputSchema"): Promise<Validator> {
  try {
    // Servers do not check `format` on what they return, and by then the tool has had its effect.
    const options = { formats: which === "inputSchema", skipPatterns: true };
    return await compileSchema((listing[which] ?? {}) as JsonObject, options);
  } catch (error) {
    // One schema that does not compile should not cost the whole server, which checks its own input.
    const tool = JSON.stringify(listing.name);
    console.warn(`hookline: the ${which} of the MCP tool ${tool} is not enforced. ${(error as Error).message}`);
    return { check: async () => [], checkAtOnce: () => [] };
  }
}

/**
 * Validates the arguments without changing them, so hooks see exactly what the server will get. The runtime calls
 * `safeParseAsync`, which checks in slices. zod's `parse` throws on an async check, so that method checks in one piece.
 */
function inputType({ check, checkAtOnce }: Validator): z.ZodType<JsonObject> {
  const report = (mistakes: Mistake[], ctx: z.RefinementCtx) => {
    for (const mistake of mistakes) ctx.addIssue(sentence(mistake));
  };
  const sliced = JsonObject.superRefine(async (input, ctx) => report(await check(input), ctx));
  const type = JsonObject.superRefine((input, ctx) => report(checkAtOnce(input), ctx));
  return Object.defineProperty(type, "safeParseAsync", { value: sliced.safeParseAsync.bind(sliced) });
}

const sentence = ({ path, message }: Mistake): string => `${path || "it"} ${message}`;
