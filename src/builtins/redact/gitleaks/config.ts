import { parse, TomlError } from "smol-toml";
import * as z from "zod";
import { ConfigError } from "../../../schema/errors.ts";
import { parseOptions } from "../../../util/mistakes.ts";

export interface Allowlist {
  condition?: string;
  regexTarget?: string;
  regexes: string[];
  stopwords: string[];
  paths: string[];
  commits: string[];
  targetRules?: string[];
}

interface Allowlists {
  /** The older form, with only one. */
  allowlist?: Allowlist;
  allowlists: Allowlist[];
}

export interface GitleaksRule extends Allowlists {
  id: string;
  regex?: string;
  path?: string;
  secretGroup?: number;
  entropy?: number;
  keywords: string[];
  required?: unknown;
}

export interface GitleaksConfig extends Allowlists {
  extend?: { useDefault?: boolean; path?: string; url?: string };
  rules: GitleaksRule[];
}

/** gitleaks reads its keys in any case, and ignores those that it does not know. */
function table<Shape extends z.ZodRawShape>(shape: Shape) {
  const keys = new Map(Object.keys(shape).map((key) => [key.toLowerCase(), key]));
  const respell = (value: unknown) =>
    typeof value === "object" && value !== null && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).map(([key, child]) => [keys.get(key.toLowerCase()) ?? key, child]))
      : value;
  return z.preprocess(respell, z.object(shape));
}

function configSchema(): z.ZodType<GitleaksConfig> {
  const strings = z.array(z.string()).default([]);
  const text = z.string().optional();
  const allowlist = table({
    condition: text,
    regexTarget: text,
    regexes: strings,
    stopwords: strings,
    paths: strings,
    commits: strings,
    targetRules: z.array(z.string()).optional(),
  });
  const lists = { allowlist: allowlist.optional(), allowlists: z.array(allowlist).default([]) };
  const rule = table({
    ...lists,
    id: z.string().min(1),
    regex: text,
    path: text,
    secretGroup: z.int().nonnegative().optional(),
    entropy: z.number().nonnegative().optional(),
    keywords: strings,
    required: z.unknown().optional(),
  });
  const extend = table({ useDefault: z.boolean().optional(), path: text, url: text });
  return table({ ...lists, extend: extend.optional(), rules: z.array(rule).default([]) });
}

export function readConfig(toml: string): GitleaksConfig {
  if (typeof toml !== "string") throw new ConfigError("gitleaksRules(): expected the text of a configuration");
  try {
    return parseOptions(configSchema(), parse(toml.replace(/^\ufeff/, "")), "gitleaksRules()");
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // The rest of the message quotes the file, whose allow-lists may hold secrets.
    const hint = /^\S+\.toml$/.test(toml) ? "; pass the text of the file, not its path" : "";
    throw new ConfigError(`gitleaksRules(): line ${error.line}: ${error.message.split("\n")[0]}${hint}`);
  }
}
