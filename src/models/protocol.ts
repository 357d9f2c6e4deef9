import type { Decoder, Emit } from "./decoder.ts";
import type { EndpointOptions } from "./endpoint.ts";
import type { ModelRequest } from "./model.ts";

/** How one model writes its requests and reads the answers. `Name` is the names of its quirks. */
export interface Protocol<Name extends string = string> {
  quirks: Record<Name, Quirk>;
  /** The quirks that the provider is known to have, the latest last. */
  known: Set<Name>;
  begin(request: ModelRequest): Call<Name>;
}

/**
 * A way in which some servers differ from the protocol. Any server may stand behind any URL, so a quirk is told by the
 * words of a refusal, and the request is then written again.
 */
export interface Quirk {
  refusal: RegExp;
  /** It belongs to the one request, such as to its schema, and is not remembered. */
  passing?: boolean;
}

/** One model call, which may take several requests. */
export interface Call<Name extends string = string> {
  body(quirks: ReadonlySet<Name>): string;
  /** For the answer to the last `body`. */
  decoder(emit: Emit): Decoder;
}

export type CreateProtocol = (options: EndpointOptions, url: URL) => Protocol;
