import type { Auth } from "../runtime/config/config.ts";

/** What the routes know of a request, besides the request. */
export interface Env {
  /** On Bun this is the server. */
  Bindings: { timeout?(request: Request, seconds: number): void };
  Variables: { auth: Auth };
}
