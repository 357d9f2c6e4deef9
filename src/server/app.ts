import type { Context, ExecutionContext, Hono, Next } from "hono";
import { HonoBase } from "hono/hono-base";
import type { Result } from "hono/router";
import { TrieRouter } from "hono/router/trie-router";
import { type CheckedConfig, type ConfigSource, readConfig } from "../runtime/config/config.ts";
import { createLog } from "../runtime/process/log.ts";
import { createRuntime, type Runtime } from "../runtime/runtime.ts";
import { Refusal } from "../schema/errors.ts";
import type { Auth } from "../schema/scope.ts";
import { enableKeepAlive, isWorkerd } from "../util/workerd.ts";
import { ANYONE, type Authenticate, createAuthenticator } from "./auth.ts";
import type { Env } from "./env.ts";
import { allowedOrigins, createCors, createOriginGuard } from "./origin.ts";
import { useErrorForm } from "./protocols/refusals.ts";
import { refusalResponse, refuse } from "./respond.ts";
import { mount } from "./route.ts";
import { CONSOLE_ROUTES } from "./routes/console.ts";
import { KEYED, needsKey, PUBLIC, TABLE } from "./routes/table.ts";

export interface App {
  /** A Hono app, to mount in another. */
  app: Hono;
  /** `env` is Bun's server or a Worker's bindings, and `ctx` a Worker's context. */
  fetch(request: Request, env?: unknown, ctx?: unknown): Promise<Response>;
  /** Refuses new runs, gives those that are running `drainMs` (default 0), interrupts or hands over the rest, and closes the store. */
  close(options?: { drainMs?: number }): Promise<void>;
}

/** Checks the configuration, opens its store, and gives the server. A mistake rejects with its path. */
export async function createApp(source: ConfigSource): Promise<App> {
  const { app, fetch, close } = await createServer(await readConfig(source));
  return { app, fetch, close };
}

/** `createApp` for a configuration that is already checked, with what the CLI needs to know of it. */
export async function createServer(config: CheckedConfig): Promise<App & { runtime: Runtime; open: boolean }> {
  const authenticate = createAuthenticator(config.auth, createLog(config.log));
  // A mistake in `cors` must be found before the store is opened.
  allowedOrigins(config.cors);
  if (isWorkerd) await enableKeepAlive();
  const runtime = await createRuntime(config);
  const { worker } = runtime;

  const app = createRouter(runtime.refusal);
  if (worker)
    for (const path of [...KEYED, ...PUBLIC]) app.use(path, (c, next) => worker.serve(isPlainWorker(c), next));
  if (isWorkerd && !authenticate) for (const path of KEYED) app.use(path, refuseIfKeysAreBound);
  addGuards(app, config, authenticate);
  addRoutes(app, config, runtime);

  return {
    app: app as unknown as Hono,
    fetch: async (request, env, ctx) => app.fetch(request, env as Env["Bindings"], ctx as ExecutionContext | undefined),
    close: ({ drainMs = 0 } = {}) => runtime.close(drainMs),
    runtime,
    open: !authenticate,
  };
}

const ROUTES = TABLE.flatMap(({ routes }) => routes);

/** An app with no routes yet, which answers whatever is thrown in the error form of the route that was asked for. */
export function createRouter(refusalOf: Runtime["refusal"]): Hono<Env> {
  // `Hono` is `HonoBase` with several routers. Using the base class with one router avoids loading the others.
  const app: Hono<Env> = new HonoBase({ router: new CachingRouter() });
  for (const { path, errorForm } of ROUTES)
    if (errorForm) app.use(errorForm === "openai" ? path : `${path}/*`, useErrorForm(errorForm));
  app.notFound((c) => refuse(new Refusal("not_found", `no such route: ${c.req.method} ${c.req.path.slice(0, 200)}`)));
  app.onError((error, c) => refusalResponse(c, refusalOf(error)));
  return app;
}

/** Adds CORS, the origin guard and auth. */
export function addGuards(app: Hono<Env>, config: CheckedConfig, authenticate: Authenticate | undefined): void {
  const guard = createOriginGuard(config, !authenticate);
  const cors = createCors(config.cors);
  // Middleware is added for these paths only, so that it does not affect other routes of an app that this is mounted in.
  for (const path of [...KEYED, ...PUBLIC]) {
    if (cors) app.use(path, cors);
    const isKeyed = needsKey(path);
    app.use(path, (c, next) => {
      const proceed = (auth: Auth) => {
        c.set("auth", auth);
        return next();
      };
      guard(c.req.raw);
      if (!isKeyed) return next();
      return authenticate ? Promise.resolve(authenticate(c.req.raw)).then(proceed) : proceed(ANYONE);
    });
  }
}

export function addRoutes(app: Hono<Env>, config: CheckedConfig, runtime: Runtime): void {
  for (const route of ROUTES)
    if (config.console !== false || !CONSOLE_ROUTES.includes(route)) mount(app, runtime, route);
}

/** A Worker's bindings may not be in `process.env`, and a server that was given keys would then be open. */
function refuseIfKeysAreBound(c: Context<Env>, next: Next): Promise<void> {
  if (!c.env?.HOOKLINE_API_KEYS) return next();
  throw new Refusal("internal_error", "HOOKLINE_API_KEYS is bound, but is not in process.env; give createApp its auth");
}

/** Only a plain Worker's context has this method. Hono throws if it was given no context. */
function isPlainWorker(c: Context<Env>): boolean {
  try {
    return "passThroughOnException" in c.executionCtx;
  } catch {
    return false;
  }
}

/** Searches the trie only once for each route that has no parameters. A search is a fiftieth of a short run. */
class CachingRouter<T> extends TrieRouter<T> {
  readonly #routes = new Set<string>();
  readonly #matches = new Map<string, Result<T>>();

  override add(method: string, path: string, handler: T): void {
    super.add(method, path, handler);
    this.#routes.add(`${method} ${path}`);
    this.#matches.clear();
  }

  override match(method: string, path: string): Result<T> {
    const route = `${method} ${path}`;
    const known = this.#matches.get(route);
    if (known) return known;
    const match = super.match(method, path);
    if (this.#routes.has(route)) this.#matches.set(route, match);
    return match;
  }
}
