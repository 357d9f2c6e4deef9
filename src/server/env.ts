import type { Refusal } from "../schema/errors.ts";
import type { Auth } from "../schema/scope.ts";

/** Hono's environment for these routes: what a handler has besides the request itself. */
export interface Env {
  /** On Bun this is the server, and in a Worker its bindings. */
  Bindings: { timeout?(request: Request, seconds: number): void; HOOKLINE_API_KEYS?: string };
  Variables: {
    auth: Auth;
    /** Writes a refusal in a protocol's own error form. It covers auth failures too if it is set before auth runs. */
    refuse?: (refusal: Refusal) => Response;
  };
}
