import type { AnySchema, SchemaOutput } from "@modelcontextprotocol/sdk/server/zod-compat.js";
import { Protocol, type RequestOptions } from "@modelcontextprotocol/sdk/shared/protocol.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import {
  McpError,
  type Notification,
  type Request,
  type Result,
  ResultSchema,
} from "@modelcontextprotocol/sdk/types.js";
import * as z from "zod";
import { sleep } from "../../util/async.ts";

// Revision 2026-07-28 has no handshake and no session: each request says who is asking. Version 1 of the SDK, which
// users have installed, does not know that revision, so only its JSON-RPC layer is used.

export const CLIENT_INFO = { name: "hookline", version: "1" };
export const STATELESS_REVISION = "2026-07-28";

const ENVELOPE = {
  "io.modelcontextprotocol/protocolVersion": STATELESS_REVISION,
  "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
  "io.modelcontextprotocol/clientCapabilities": {},
};

const UNSUPPORTED_REVISION = -32022;
/** How often, and how soon, a request is sent again for a server that has put it off. */
const MAX_ROUNDS = 10;
const ROUND_MS = 250;

export class StatelessClient extends Protocol<Request, Notification, Result> {
  override async connect(transport: Transport): Promise<void> {
    await super.connect(transport);
    const { supportedVersions } = await this.ping();
    if (!Array.isArray(supportedVersions) || !supportedVersions.includes(STATELESS_REVISION))
      throw new McpError(UNSUPPORTED_REVISION, "The server speaks no revision that hookline knows");
  }

  /** The revision has no `ping`, and this is the one request that every server must answer. */
  ping(options?: RequestOptions): Promise<Result> {
    return this.request({ method: "server/discover" }, ResultSchema, options);
  }

  override async request<Schema extends AnySchema>(
    { method, params }: Request,
    schema: Schema,
    options?: RequestOptions,
  ): Promise<SchemaOutput<Schema>> {
    let requestState: unknown;
    for (let round = 0; round < MAX_ROUNDS; round++) {
      if (round > 0) await sleep(ROUND_MS, options?.signal);
      const request = { method, params: { ...params, requestState, _meta: ENVELOPE } };
      const result = await super.request(request, ResultSchema, options);
      const { resultType = "complete", inputRequests } = result;
      if (resultType === "complete") return z.parse(schema as z.ZodType<SchemaOutput<Schema>>, result);
      requestState = result.requestState;
      // With no question in it, `input_required` only asks for the request again, with this state.
      const isPutOff = typeof requestState === "string" && Object.keys(inputRequests ?? {}).length === 0;
      if (resultType !== "input_required" || !isPutOff)
        throw new Error("The server asks for something that hookline cannot give, such as a person's input");
    }
    throw new Error(`The server put the request off ${MAX_ROUNDS} times`);
  }

  // Capabilities are not negotiated, so there is nothing to hold a request against.
  protected assertCapabilityForMethod(): void {}
  protected assertNotificationCapability(): void {}
  protected assertRequestHandlerCapability(): void {}
  protected assertTaskCapability(): void {}
  protected assertTaskHandlerCapability(): void {}
}
