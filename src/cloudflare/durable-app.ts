import type { Hono } from "hono";
import { type Auth, type CheckedConfig, type Config, readConfig } from "../runtime/config/config.ts";
import { createLog } from "../runtime/process/log.ts";
import { createRuntime, refusalOf } from "../runtime/runtime.ts";
import { ConfigError, Refusal } from "../schema/errors.ts";
import { addGuards, addRoutes, createRouter } from "../server/app.ts";
import { type Authenticate, createAuthenticator } from "../server/auth.ts";
import type { Env } from "../server/env.ts";
import { refuse } from "../server/respond.ts";
import { KEYED, PUBLIC } from "../server/routes/table.ts";
import { durableStore, type SqlStorage } from "../store/sqlite/durable.ts";
import type { Awaitable } from "../util/async.ts";
import { describeThrown, messageOf } from "../util/thrown.ts";
import { holdRequest, type WorkerContext } from "../util/workerd.ts";

/** A startup module's configuration. Its store is the Durable Object. */
export type DurableConfig = Omit<Config, "store">;

export interface DurableApp<Bindings> {
  /** The Durable Object's class. Export it, and bind it as `HOOKLINE` with SQLite storage. */
  object: new (
    state: object,
    env: Bindings,
  ) => { fetch(request: Request): Promise<Response>; alarm(): Promise<void> };
  /** The Worker's handler. It finds out who is calling, and passes the request to that tenant's object. */
  fetch(request: Request, env: Bindings, ctx?: unknown): Promise<Response>;
}

/** What hookline itself reads of `env`. */
interface OwnBindings {
  HOOKLINE: { idFromName(name: string): unknown; get(id: unknown): { fetch(request: Request): Promise<Response> } };
  HOOKLINE_SECRET: string;
  HOOKLINE_SECRET_PREVIOUS?: string;
  HOOKLINE_API_KEYS?: string;
}

interface Storage extends SqlStorage {
  getAlarm(): Promise<number | null>;
  setAlarm(time: number): Promise<void>;
  deleteAlarm(): Promise<void>;
}

/** Carries the caller's identity to the object. The Worker overwrites whatever a client sent under this name. */
const IDENTITY = "x-hookline-identity";

/** The object that serves the routes which need no key. No tenant has an empty name. */
const NO_TENANT = "";

/**
 * Serves hookline from Cloudflare Workers, with one Durable Object for each tenant. `configure` is called once in each
 * object, and once in each isolate of the Worker, which uses its `auth`, `cors` and `allowedHosts`.
 */
export function durableApp<Bindings extends object = Record<string, string>>(
  configure: (env: Bindings) => Awaitable<DurableConfig>,
): DurableApp<Bindings> {
  if (typeof configure !== "function") throw new ConfigError("durableApp() takes a function: (env) => ({ agents })");

  async function load(env: Bindings): Promise<CheckedConfig> {
    requireBindings(env);
    const config = await readConfig(() => configure(env));
    if (config.store) throw new ConfigError("store: Must be left out, since each tenant's Durable Object is its store");
    return config;
  }

  // Only a finished router is shared, because a promise would belong to the request that made it.
  const routers = new WeakMap<Bindings, Hono<Env>>();

  return {
    async fetch(request, env, ctx) {
      let router = routers.get(env);
      try {
        router ??= createWorker(await load(env), env as OwnBindings);
      } catch (error) {
        return cannotStart(error);
      }
      routers.set(env, router);
      if (ctx) contexts.set(request, ctx as WorkerContext);
      return router.fetch(request);
    },

    object: class {
      readonly #storage: Storage;
      readonly #env: Bindings;
      #opening: Promise<TenantServer> | undefined;

      constructor(state: object, env: Bindings) {
        this.#storage = (state as { storage: Storage }).storage;
        this.#env = env;
      }

      fetch(request: Request): Promise<Response> {
        return this.#open().then((server) => server.fetch(request), cannotStart);
      }

      alarm(): Promise<void> {
        return this.#open().then(
          (server) => server.alarm(),
          (error) => {
            cannotStart(error);
            // The platform would give up after six tries, and the next deploy may mend the cause.
            return this.#storage.setAlarm(Date.now() + RETRY_MS);
          },
        );
      }

      #open(): Promise<TenantServer> {
        this.#opening ??= load(this.#env)
          .then((config) => openTenant(config, this.#storage, this.#env as OwnBindings))
          .catch((error) => {
            this.#opening = undefined;
            throw error;
          });
        return this.#opening;
      }
    },
  };
}

/** A mistake in how the Worker is deployed. Its message quotes nothing, so any caller may be told it. */
class BindingError extends ConfigError {}

function requireBindings({ HOOKLINE, HOOKLINE_SECRET, HOOKLINE_API_KEYS = "" }: Partial<OwnBindings> = {}): void {
  if (typeof HOOKLINE?.idFromName !== "function") {
    throw new BindingError("env.HOOKLINE is not a Durable Object binding. Bind the class app.object under that name");
  }
  if (typeof HOOKLINE_SECRET !== "string" || HOOKLINE_SECRET === "") {
    throw new BindingError(
      "HOOKLINE_SECRET is not set, and seals what is stored. Set it with `wrangler secret put`, or in .dev.vars",
    );
  }
  if (typeof HOOKLINE_API_KEYS !== "string") throw new BindingError("HOOKLINE_API_KEYS must be text: key:tenant,…");
}

/** Logs why the app cannot start, and gives the response for that. */
function cannotStart(error: unknown): Response {
  createLog()("error", "hookline cannot start", { reason: messageOf(error), error: describeThrown(error) });
  const message = error instanceof BindingError ? error.message : "the server cannot start; its log says why";
  return refuse(new Refusal("internal_error", message));
}

const contexts = new WeakMap<Request, WorkerContext>();

/**
 * Requests may share work in `auth`, such as a fetch of its keys, so it must not stop when one of their clients leaves.
 * The rest of a request is not kept alive, since its abort is how the object learns that the client has left.
 */
function keptAlive(authenticate: Authenticate): Authenticate {
  return (request) => {
    const pending = Promise.resolve(authenticate(request));
    const context = contexts.get(request);
    if (context) holdRequest(context, pending);
    return pending;
  };
}

function createWorker(config: CheckedConfig, { HOOKLINE, HOOKLINE_API_KEYS }: OwnBindings): Hono<Env> {
  const log = createLog(config.log);
  const app = createRouter((error) => refusalOf(error, { log, logMessages: config.log?.messages === true }));
  const authenticate = createAuthenticator(config.auth, log, HOOKLINE_API_KEYS);
  addGuards(app, config, authenticate && keptAlive(authenticate));
  for (const path of [...KEYED, ...PUBLIC]) {
    app.all(path, async (c) => {
      const auth: Auth | undefined = c.var.auth;
      const request = new Request(c.req.raw, { redirect: "manual" });
      request.headers.set(IDENTITY, encodeURIComponent(JSON.stringify(auth ?? null)));
      try {
        const response = await HOOKLINE.get(HOOKLINE.idFromName(auth?.tenant ?? NO_TENANT)).fetch(request);
        // The headers of a fetched response cannot be changed, and CORS adds some.
        return new Response(response.body, response);
      } catch (error) {
        if (!c.req.raw.signal.aborted)
          log("error", "the Durable Object failed", { tenant: auth?.tenant, reason: messageOf(error) });
        throw new Refusal("store_error", "store error: the Durable Object did not answer", { retryAfter: 1 });
      }
    });
  }
  return app;
}

/** How often the alarm rings while there is work. Each ring puts off eviction, and after a crash the next resumes it. */
const TICK_MS = 2000;
const NEXT_SLICE_MS = 100;
const RETRY_MS = 60_000;

interface TenantServer {
  fetch(request: Request): Awaitable<Response>;
  alarm(): Promise<void>;
}

/** Opens an object's store, takes up the runs that it left, and has its alarm do the sweeps. */
async function openTenant(config: CheckedConfig, storage: Storage, env: OwnBindings): Promise<TenantServer> {
  if (!hasSql(storage)) {
    throw new BindingError("the HOOKLINE class has no SQLite storage. List it in new_sqlite_classes");
  }
  /** When the alarm is set for, or Infinity. It is undefined while one rings, since opening may have set the next. */
  let alarmAt: number | undefined = (await storage.getAlarm()) ?? Infinity;
  function setAlarm(time: number): void {
    if (time === alarmAt) return;
    alarmAt = time;
    // If this fails, the platform resets the object, and nothing that was written with it is kept.
    void (time === Infinity ? storage.deleteAlarm() : storage.setAlarm(time));
  }
  const ringSoon = () => setAlarm(Math.min(alarmAt ?? Infinity, Date.now() + TICK_MS));

  const secrets = { current: env.HOOKLINE_SECRET, previous: env.HOOKLINE_SECRET_PREVIOUS };
  const { store, nextDue } = durableStore(storage, secrets, ringSoon);
  const runtime = await createRuntime({ ...config, store }, { sweepsItself: false });
  function schedule(): void {
    const due = runtime.isBusy ? 0 : nextDue(runtime.limits);
    if (due <= Date.now()) ringSoon();
    else setAlarm(due);
  }
  schedule();

  const app = createRouter(runtime.refusal);
  app.use((c, next) => {
    const { raw } = c.req;
    const auth = JSON.parse(decodeURIComponent(raw.headers.get(IDENTITY) ?? ""), (_, value) => Object.freeze(value));
    c.set("auth", auth);
    // Hooks are shown a request's headers, and this one has the claims.
    c.req.raw = new Request(raw);
    c.req.raw.headers.delete(IDENTITY);
    return next();
  });
  addRoutes(app, config, runtime);

  return {
    fetch: (request) => app.fetch(request),
    async alarm() {
      alarmAt = undefined;
      if (await runtime.sweep()) setAlarm(Date.now() + NEXT_SLICE_MS);
      else schedule();
    },
  };
}

/** On a class that has only key-value storage, `sql` throws when it is used. */
function hasSql(storage: Storage): boolean {
  try {
    return storage.sql.exec("SELECT 1").toArray().length > 0;
  } catch {
    return false;
  }
}
