import { readFile } from "node:fs/promises";
import { type ParseError, parse, printParseErrorCode } from "jsonc-parser";
import * as z from "zod";
import { ConfigError } from "../../schema/errors.ts";
import { HttpHeaders, HttpUrl } from "../../schema/http.ts";
import { decodeText } from "../../util/encoding.ts";
import { formatPath, parseOptions } from "../../util/mistakes.ts";
import { ProgramEvent } from "../program/protocol.ts";

const common = {
  /** In seconds. */
  timeout: z.number().positive().optional(),
  if: z.string().optional(),
  onFailure: z.string().optional(),
  async: z.boolean().optional(),
};

const Handler = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("command"),
    command: z.string().trim().min(1),
    args: z.array(z.string()).optional(),
    ...common,
  }),
  z.object({
    type: z.literal("http"),
    url: HttpUrl,
    headers: HttpHeaders.default({}),
    allowedEnvVars: z.array(z.string()).default([]),
    ...common,
  }),
]);
export type Handler = z.infer<typeof Handler>;

// Only what will be used is checked, since the rest of the file belongs to another program and changes with it.
const Settings = z.object({
  hooks: z.record(z.string(), z.unknown()).nullish(),
  disableAllHooks: z.boolean().nullish(),
  permissions: z.record(z.string(), z.unknown()).catch({}),
});
const Groups = z.array(
  z.object({ matcher: z.string().nullish(), hooks: z.array(z.looseObject({ type: z.string() })) }),
);

export interface Entry {
  on: ProgramEvent;
  handler: Handler;
  /** A handler that is listed under several matchers still runs once. */
  matchers: string[];
  /** Where it first appears, such as `PreToolUse[0].hooks[1]`. */
  place: string;
}

/** The handlers of a Claude Code settings file that hookline can run, in the file's order. */
export async function readSettings(file: string, warn: (message: string) => void): Promise<Entry[]> {
  const { hooks, disableAllHooks, permissions } = parseOptions(Settings, await readJson(file), file);
  for (const kind of ["deny", "ask"]) {
    if ([permissions[kind] ?? []].flat().length === 0) continue;
    warn(`permissions.${kind} has no effect, so its rules guard nothing; write them as PreToolUse hooks`);
  }
  if (disableAllHooks || !hooks) {
    warn(disableAllHooks ? "disableAllHooks is set, so no hook runs" : 'there is no "hooks" key');
    return [];
  }

  const entries = new Map<string, Entry>();
  for (const [event, groups] of Object.entries(hooks)) {
    const on = ProgramEvent.safeParse(event).data;
    if (!on) {
      warn(`skipped the event ${JSON.stringify(event)}; hookline has ${ProgramEvent.options.join(", ")}`);
      continue;
    }
    for (const [i, group] of parseOptions(Groups, groups, file, "hooks", on).entries()) {
      for (const [j, listed] of group.hooks.entries()) {
        const path = [on, i, "hooks", j];
        if (listed.type !== "command" && listed.type !== "http") {
          warn(`skipped ${formatPath(path)}, of type ${JSON.stringify(listed.type)}; hookline runs command and http`);
          continue;
        }
        const handler = parseOptions(Handler, listed, file, "hooks", ...path);
        const key = JSON.stringify([on, handler]);
        const entry = entries.get(key) ?? { on, handler, matchers: [], place: formatPath(path) };
        entry.matchers.push(group.matcher ?? "");
        entries.set(key, entry);
      }
    }
  }
  return [...entries.values()];
}

/** JSON with comments and trailing commas. Anything else is refused, since a guess could lose a guard. */
async function readJson(file: string): Promise<unknown> {
  try {
    const text = decodeText(await readFile(file));
    const errors: ParseError[] = [];
    const value: unknown = parse(text, errors, { allowTrailingComma: true });
    if (!errors[0]) return value;
    const line = text.slice(0, errors[0].offset).split(/\r\n?|\n/).length;
    throw new SyntaxError(`${printParseErrorCode(errors[0].error)} on line ${line}`);
  } catch (error) {
    throw new ConfigError(`${file} could not be read as JSON: ${(error as Error).message}`);
  }
}
