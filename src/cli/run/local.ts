import { createLog, type LogOptions } from "../../runtime/process/log.ts";
import { type App, createApp } from "../../server/app.ts";
import { ANYONE } from "../../server/auth.ts";
import { memoryStore } from "../../store/memory.ts";
import { surviveStrayErrors } from "../lifetime.ts";
import { configPath, loadConfig } from "../load.ts";
import type { Display } from "./display.ts";

/** The startup module as an app with no port and no database, so that it can run beside a server that has both. */
export async function startLocal(path: string | undefined, display: Display): Promise<App> {
  const config = await loadConfig(configPath(path));
  const log: LogOptions = { ...config.log, write: config.log?.write ?? display.log };
  surviveStrayErrors(createLog(log));
  // Whoever can load the module can already do all that it does, so a key would prove nothing.
  return createApp({ ...config, log, store: memoryStore(), auth: () => ANYONE });
}
