import { resolve } from "node:path";
import { createLog, type LogOptions } from "../runtime/process/log.ts";
import { type App, createApp } from "../server/app.ts";
import { ANYONE } from "../server/auth.ts";
import { memoryStore } from "../store/memory/store.ts";
import { serverFiles } from "../util/server-files.ts";
import { configPath, environment } from "./flags.ts";
import { surviveStrayErrors } from "./lifetime.ts";
import { loadConfig } from "./load.ts";

/**
 * The startup module as an app with no port and no database, so that `hookline run` can be used beside a server that
 * has both. It is a file of its own so that `run --url` does not load the server.
 */
export async function localApp(path: string | undefined, writeLog: LogOptions["write"]): Promise<App> {
  const db = environment("HOOKLINE_DB");
  if (db) serverFiles().push(resolve(db));
  const config = await loadConfig(configPath(path));
  const log: LogOptions = { ...config.log, write: config.log?.write ?? writeLog };
  surviveStrayErrors(createLog(log));
  // Whoever can load the module can already do all that it does, so a key would prove nothing.
  return createApp({ ...config, log, store: memoryStore(), auth: () => ANYONE });
}
