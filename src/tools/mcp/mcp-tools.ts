import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CallToolResultSchema, type ContentBlock, McpError, ResultSchema } from "@modelcontextprotocol/sdk/types.js";
import * as z from "zod";
import { ConfigError } from "../../schema/errors.ts";
import type { MessageFile } from "../../schema/files.ts";
import { isRecord, type Json, JsonObject, toJson } from "../../schema/json.ts";
import { HttpHeaders, HttpUrl, MAX_TIMER_MS, TimeoutMs } from "../../schema/options.ts";
import { withSniffedType } from "../../util/file-type.ts";
import { parseInSteps, sameInSteps, slicedIfHeavy } from "../../util/large-json.ts";
import { type Mistake, parseOptions, unknownName } from "../../util/mistakes.ts";
import type { Steps } from "../../util/pace.ts";
import { safeParseInSteps } from "../../util/validate.ts";
import { measure } from "../json-schema/meter.ts";
import { compileSchema, type Validator } from "../json-schema.ts";
import { type Tool, ToolFailure } from "../tool.ts";
import { type Connection, connection } from "./connection.ts";
import { type Listing, listTools } from "./listing.ts";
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

/** Since revision 2026-07-28, structured content may be any JSON. */
const CallToolResult = CallToolResultSchema.extend({ structuredContent: z.unknown().optional() });
type CallToolResult = z.infer<typeof CallToolResult>;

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
 * `safeParseAsync`, which works in slices. A user's own `parse` would throw on an async check, so it has one that is not.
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

/** The image types that model providers take. */
const IMAGE = /^image\/(?:png|jpeg|gif|webp)$/;

/** A result as the tool's output. Text is never JSON-encoded inside a string, so the filters see it unescaped. */
function* outputOf({ content, structuredContent }: CallToolResult): Steps<Json> {
  if (structuredContent === undefined || (structuredContent === null && content.length > 0))
    return blocksToJson(content);
  const structured = (isRecord(structuredContent) ? structuredContent : { result: structuredContent }) as JsonObject;
  const rest = yield* withoutRepeats(content, structured);
  if (rest.length === 0) return structuredContent as Json;
  let key = "content";
  while (Object.hasOwn(structured, key)) key = `_${key}`;
  return { ...structured, [key]: blocksToJson(rest) };
}

function imagesOf({ content }: CallToolResult): MessageFile[] {
  return content.flatMap((block) => {
    const { mimeType = "", data } = binaryOf(block) ?? {};
    if (!data) return [];
    const label = mimeType.toLowerCase().replace("/jpg", "/jpeg");
    const file = withSniffedType({ mediaType: label, data });
    // If the label promises an image that the model cannot take after all, the model is told that it was left out.
    return IMAGE.test(file.mediaType) || IMAGE.test(label) ? file : [];
  });
}

function binaryOf(block: ContentBlock): { mimeType?: string; data: string } | undefined {
  if (block.type === "image") return block;
  if (block.type !== "resource" || !("blob" in block.resource)) return undefined;
  return { mimeType: block.resource.mimeType, data: block.resource.blob };
}

/** For older clients, a server repeats its structured content as text. The model need not read it twice. */
function* withoutRepeats(blocks: ContentBlock[], structured: JsonObject): Steps<ContentBlock[]> {
  const values = Object.values(structured);
  const known = new Set([...values, ""]);
  const inner = values.length === 1 ? (values[0] as Json) : structured;
  // A far shorter text is not compared, or each of many blocks would cost as much as all of the structured content.
  const shortest = ((yield* measure(inner, Infinity)) ?? 0) / MAX_SHORTENING;

  function* repeats(text: string): Steps<boolean> {
    try {
      const parsed = yield* parseInSteps(text);
      return (yield* sameInSteps(structured, parsed)) || (inner !== structured && (yield* sameInSteps(inner, parsed)));
    } catch {
      return false;
    }
  }

  const rest: ContentBlock[] = [];
  for (const block of blocks) {
    const isRepeat =
      block.type === "text" &&
      (known.has(block.text) || (block.text.length >= shortest && (yield* repeats(block.text))));
    if (!isRepeat) rest.push(block);
    yield;
  }
  return rest;
}

/** How much shorter another spelling of some JSON can be: `1e20` has 21 digits. */
const MAX_SHORTENING = 6;

function blocksToJson(blocks: ContentBlock[]): Json {
  const texts = blocks.flatMap((block) => (block.type === "text" ? block.text : []));
  return texts.length === blocks.length ? texts.join("\n") : toJson(blocks.map(withoutBinary));
}

/** Base64 means nothing to a model, and would carry anything at all past the text filters. */
function withoutBinary(block: ContentBlock): object {
  if (block.type === "image" || block.type === "audio") return { type: block.type, mimeType: block.mimeType };
  if (block.type === "resource") return { type: block.type, resource: { ...block.resource, blob: undefined } };
  return block;
}
