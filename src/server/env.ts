import type { Auth } from "../runtime/config/config.ts";
import type { Refusal } from "../schema/errors.ts";

/** What the routes know of a request, besides the request. */
export interface Env {
  /** On Bun this is the server. */
  Bindings: { timeout?(request: Request, seconds: number): void };
  Variables: {
    auth: Auth;
    /** Puts a refusal in a protocol's own error form. To cover auth too, set it in middleware added before that. */
    refuse?: (refusal: Refusal) => Response;
  };
}
