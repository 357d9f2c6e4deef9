import { McpError, ResultSchema, ToolSchema } from "@modelcontextprotocol/sdk/types.js";
import * as z from "zod";
import type { Connection } from "./connection.ts";

/** Since revision 2026-07-28, a result's schema may be of any type. */
const Listing = ToolSchema.extend({ outputSchema: z.looseObject({}).optional() });
export type Listing = z.infer<typeof Listing>;

const Page = ResultSchema.extend({ tools: z.array(Listing), nextCursor: z.string().nullish() });

/** The tools on all of a server's pages. */
export async function listTools(server: Connection): Promise<Listing[]> {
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
