import { realpathSync, statSync } from "node:fs";
import { basename, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { type CheckedConfig, readConfig } from "../runtime/config/config.ts";
import { ConfigError } from "../schema/errors.ts";
import { serverFiles } from "../util/server-files.ts";
import { messageOf } from "../util/thrown.ts";

/** Imports a startup module and checks its shape. It opens no store. Whatever goes wrong is a `ConfigError`. */
export async function loadConfig(path: string): Promise<CheckedConfig> {
  const file = findFile(path);
  serverFiles().push(resolve(path));
  if (!process.versions.bun && !process.versions.deno) await prepareNode();
  try {
    const { default: source } = await import(pathToFileURL(file).href);
    if (source === undefined) throw new ConfigError("has no default export. Add: export default defineConfig({ … })");
    return await readConfig(source);
  } catch (error) {
    throw new ConfigError(`${path}${explain(error, file)}`);
  }
}

/** For runs on stand-in models, which have no price, and which no quota must stop. */
export function withoutQuotas(config: CheckedConfig): CheckedConfig {
  const limits = { ...config.limits, runsPerMinute: undefined, tokensPerDay: undefined, costPerDay: undefined };
  return { ...config, limits };
}

function findFile(path: string): string {
  try {
    if (statSync(path).isFile()) return realpathSync(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw new ConfigError(messageOf(error));
  }
  throw new ConfigError(`no startup module at ${path}. Write one with "hookline init", or name one with --config`);
}

/** The part of the error message that follows the module's path: a line number if one is known, and the cause. */
function explain(thrown: unknown, file: string): string {
  // Bun gives several syntax errors at once, each with a position and no stack.
  const error = thrown instanceof AggregateError ? (thrown.errors[0] ?? thrown) : thrown;
  const message = messageOf(error);
  const { position, stack } = Object(error) as { stack?: string; position?: { file: string; line: number } | null };
  if (position?.line && position.line > 0) {
    return `${position.file === file ? "" : `: ${position.file}`}:${position.line}: ${message}`;
  }
  if (/(?:find (?:package|module)|Import) ['"]hookline['"/]/.test(message)) {
    return ': cannot import "hookline" from its folder. Install it there: npm install hookline';
  }
  const [, after] = String(stack)
    .replaceAll("\\", "/")
    .split(`/${basename(file)}:`);
  const line = after?.match(/^\d+/) ?? "";
  return `${line && `:${line}`}: ${message.replace(/\n\s+at .*/g, "")}`;
}

/** Makes Node load a startup module as Bun and Deno do. */
async function prepareNode(): Promise<void> {
  // `npm init -y` writes "type": "commonjs", under which Node refuses `import` in a .ts file.
  const { registerHooks } = await import("node:module");
  registerHooks({
    resolve(specifier, context, next) {
      const resolved = next(specifier, context);
      return resolved.url.endsWith(".ts") ? { ...resolved, format: "module-typescript" } : resolved;
    },
  });
  // Node calls its SQLite and its type stripping experimental at every start, and the user can do nothing about it.
  const printers = process.listeners("warning");
  process.removeAllListeners("warning").on("warning", (warning) => {
    if (warning.name !== "ExperimentalWarning") for (const print of printers) print(warning);
  });
}
