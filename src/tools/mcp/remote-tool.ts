import type { CallToolResult, ContentBlock, Tool as Listing } from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import type { JsonSchemaType, JsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/types.js";
import type * as z from "zod";
import { type Json, JsonObject, toJson } from "../../schema/json.ts";
import { LONGEST_TIMER_MS } from "../../schema/timeout.ts";
import { type Tool, ToolFailure } from "../tool.ts";
import type { Connection } from "./connection.ts";

export function remoteTool(listing: Listing, server: Connection, timeoutMs: number | undefined): Tool<JsonObject> {
  return {
    description: listing.description ?? listing.title ?? "",
    input: inputSchema(listing),
    parameters: listing.inputSchema as JsonObject,
    timeoutMs,
    close: server.close,

    async run(input, ctx) {
      let result: CallToolResult;
      try {
        const client = await server.client();
        // The runtime keeps the time. A failed call is never sent again, since it may have had its effect.
        const options = { signal: ctx.signal, timeout: LONGEST_TIMER_MS };
        result = (await client.callTool(
          { name: listing.name, arguments: input },
          undefined,
          options,
        )) as CallToolResult;
      } catch (error) {
        // The SDK's message quotes the server, so it goes in the output, which passes the hooks.
        throw new ToolFailure("The MCP call failed", `The MCP call failed: ${(error as Error).message}`);
      }
      if (ctx.observed) ctx.attach("mcp_result", result);
      if (result.isError) throw new ToolFailure("The MCP tool reported an error", outputOf(result));
      return outputOf(result);
    },
  };
}

/** Checks, and changes nothing: hooks see the very arguments that the server will get. */
function inputSchema(listing: Listing): z.ZodType<JsonObject> {
  let validate: JsonSchemaValidator<unknown>;
  try {
    validate = new AjvJsonSchemaValidator().getValidator(listing.inputSchema as JsonSchemaType);
  } catch {
    // One schema that does not compile should not cost the whole server, which checks its own input.
    return JsonObject;
  }
  return JsonObject.superRefine((input, ctx: z.RefinementCtx) => {
    const { errorMessage } = validate(input);
    if (errorMessage) ctx.addIssue(errorMessage);
  });
}

function outputOf({ content, structuredContent }: CallToolResult): Json {
  if (structuredContent) return toJson(structuredContent);
  const texts = content.flatMap((block) => (block.type === "text" ? block.text : []));
  return texts.length === content.length ? texts.join("\n") : toJson(content.map(readable));
}

/** Base64 means nothing to a model, and would carry anything at all past the text filters. */
function readable(block: ContentBlock): object {
  if (block.type === "image" || block.type === "audio") return { type: block.type, mimeType: block.mimeType };
  if (block.type === "resource") return { type: block.type, resource: { ...block.resource, blob: undefined } };
  return block;
}
