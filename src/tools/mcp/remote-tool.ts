import { type CallToolResult, CallToolResultSchema, type Tool as Listing } from "@modelcontextprotocol/sdk/types.js";
import type * as z from "zod";
import { type Json, JsonObject } from "../../schema/json.ts";
import { LONGEST_TIMER_MS } from "../../schema/timeout.ts";
import { compileSchema } from "../json-schema.ts";
import { SHOW_FILE, type ShowingContext, type Tool, ToolFailure } from "../tool.ts";
import type { Connection } from "./connection.ts";
import { imagesOf, outputOf } from "./result.ts";

export function remoteTool(listing: Listing, server: Connection, timeoutMs: number | undefined): Tool<JsonObject> {
  const [checkInput, checkOutput] = [checker(listing, "inputSchema"), checker(listing, "outputSchema")];
  return {
    description: listing.description ?? listing.title ?? "",
    // Checks, and changes nothing: hooks see the very arguments that the server will get.
    input: JsonObject.superRefine((input, ctx: z.RefinementCtx) => {
      for (const fault of checkInput(input)) ctx.addIssue(fault);
    }),
    parameters: listing.inputSchema as JsonObject,
    timeoutMs,
    close: server.close,

    async run(input, ctx) {
      const result = await call(server, listing.name, input, ctx.signal);
      if (ctx.observed) ctx.attach("mcp_result", result);
      const faults = result.isError ? [] : checkOutput((result.structuredContent ?? null) as Json);
      if (faults.length > 0) throw failure(`Its structured content does not fit its schema: ${faults.join("; ")}`);
      for (const image of imagesOf(result)) (ctx as ShowingContext)[SHOW_FILE](image);
      if (result.isError) throw new ToolFailure("The MCP tool reported an error", outputOf(result));
      return outputOf(result);
    },
  };
}

/** Not the SDK's `callTool`, which checks results by draft-07, and only those of the last page of tools. */
async function call(server: Connection, name: string, input: JsonObject, signal: AbortSignal): Promise<CallToolResult> {
  const request = { method: "tools/call", params: { name, arguments: input } };
  // The runtime keeps the time.
  const options = { signal, timeout: LONGEST_TIMER_MS };
  try {
    return await server.send((client) => client.request(request, CallToolResultSchema, options), signal);
  } catch (error) {
    throw failure((error as Error).message);
  }
}

/** The reason may quote the server, so it goes in the output, which passes the hooks. */
function failure(reason: string): ToolFailure {
  return new ToolFailure("The MCP call failed", `The MCP call failed: ${reason}`);
}

function checker(listing: Listing, which: "inputSchema" | "outputSchema"): (value: Json) => string[] {
  try {
    const validate = compileSchema((listing[which] ?? {}) as JsonObject);
    return (value) => validate(value).map(({ path, message }) => `${path || "it"} ${message}`);
  } catch (error) {
    // One schema that does not compile should not cost the whole server, which checks its own input.
    const tool = JSON.stringify(listing.name);
    console.warn(`hookline: the ${which} of the MCP tool ${tool} is not enforced. ${(error as Error).message}`);
    return () => [];
  }
}
