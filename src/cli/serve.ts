import type { CheckedConfig } from "../runtime/config/config.ts";
import { createLog } from "../runtime/process/log.ts";
import { ConfigError } from "../schema/errors.ts";
import { type App, createServer } from "../server/app.ts";
import { createAuthenticator } from "../server/auth.ts";
import { sleep } from "../util/async.ts";
import { printBanner } from "./banner.ts";
import { stopSignal, surviveStrayErrors } from "./lifetime.ts";
import { authority, listen } from "./listen.ts";
import { loadConfig } from "./load.ts";
import { chooseStore, readSettings } from "./settings.ts";
import { onTerminal, printEntry } from "./terminal.ts";

const LOOPBACK = /^(localhost|127(\.\d{1,3}){3}|::1)$/;
const WILDCARD = /^(0\.0\.0\.0|::)$/;

/** How long the last frames get to leave the process. A client that has stopped reading would hold it for ever. */
const FLUSH_MS = 1000;
const COLLECT_AFTER_MS = 100;

export async function serve(args: string[]): Promise<number> {
  const settings = readSettings(args);
  if (!settings) return 0;
  if (settings.watch) return (await import("./watch.ts")).watch(settings.config, args);
  const { host, drainMs } = settings;
  const config = await loadConfig(settings.config);
  const exposed = !LOOPBACK.test(host) && !createAuthenticator(config.auth);
  if (exposed && !settings.noAuth) {
    throw new ConfigError(
      `refusing to listen on ${host} with no auth. Set HOOKLINE_API_KEYS=key:tenant, or auth in the module, or pass --no-auth`,
    );
  }
  const logOptions = { ...config.log, write: config.log?.write ?? (onTerminal ? printEntry : undefined) };
  const log = createLog(logOptions);
  surviveStrayErrors(log);
  const { store, label } = await chooseStore(settings.db, config.store);

  // The port is taken first, so that a busy one leaves the database alone. Early requests wait for the store.
  const ready = Promise.withResolvers<App>();
  let respond: App["fetch"] = async (request, env) => (await ready.promise).fetch(request, env);
  const listener = await listen(settings, (request, env) => respond(request, env));
  const allowedHosts = exposed ? withOwnHost(config.allowedHosts, host) : config.allowedHosts;
  const server = await createServer({ ...config, store, allowedHosts, log: logOptions });
  respond = server.fetch;
  ready.resolve(server);

  const stopping = stopSignal();
  printBanner({
    url: `http://${authority({ host: WILDCARD.test(host) ? "127.0.0.1" : host, port: listener.port })}`,
    host,
    config,
    store: label,
    auth: !server.open,
    console: config.console !== false,
    warning: exposed
      ? "Anyone who can reach this port can start runs. A Host that is not in allowedHosts is still refused."
      : undefined,
  });

  // Loading leaves garbage that a server with no work would not collect for a long time. Waiting requests go first.
  if (process.versions.bun) setTimeout(Bun.gc, COLLECT_AFTER_MS, true).unref();

  log("info", "shutting down", { signal: await stopping, drainMs });
  // The port stays open meanwhile: a new run is told to retry, and a running one can still be followed or cancelled.
  await server.close({ drainMs });
  await Promise.race([listener.stop(), sleep(FLUSH_MS)]);
  return 0;
}

/** The address that the server was told to listen on is not a foreign Host. */
function withOwnHost(allowed: CheckedConfig["allowedHosts"], host: string): string[] {
  return [allowed ?? [], host.includes(":") ? `[${host}]` : host].flat();
}
