import { parse, TomlError } from "smol-toml";
import * as z from "zod";
import { ConfigError, parseOptions } from "../../kit.ts";
import { isObject } from "../common.ts";
import type { Candidate } from "../detector/automaton.ts";
import { PatternError, refuse } from "../detector/compile.ts";
import { compileNamed, type NamedPattern } from "../detector/detector.ts";
import { anchorLeadingRun, dropNameStart, nameSecretGroups, translate } from "./translate.ts";

/**
 * Turns the text of a gitleaks configuration into `patterns` for `redact` or `mask`. It warns of each rule that it
 * cannot keep.
 */
export function gitleaksRules(toml: string): NamedPattern[] {
  const config = readConfig(toml);
  const warn = (message: string) => console.warn(`hookline: gitleaksRules(): ${message}`);
  if (config.extend?.useDefault || config.extend?.path || config.extend?.url) {
    warn("[extend] is not followed; pass the text of that configuration to gitleaksRules() too");
  }
  if (config.rules.length === 0) throw new ConfigError("gitleaksRules(): the configuration has no [[rules]]");
  const shared = [config.allowlist ?? [], config.allowlists].flat();
  const compiled = new Map<Allowlist, Allowed>();
  return config.rules.flatMap((rule) => {
    try {
      const lists = [...shared, rule.allowlist ?? [], rule.allowlists]
        .flat()
        .filter((list) => list.targetRules?.includes(rule.id) ?? true)
        .map((list) => {
          const allowed = compiled.get(list) ?? compileAllowlist(list);
          compiled.set(list, allowed);
          return allowed;
        });
      const entry = convert(rule, lists);
      compileNamed(entry);
      return entry;
    } catch (error) {
      if (!(error instanceof PatternError)) throw error;
      warn(`the rule ${JSON.stringify(rule.id)} is left out: ${error.message}`);
      return [];
    }
  });
}

/** What an allow-list leaves: by the secret alone, or by the text around it. */
interface Allowed {
  secrets: RegExp[];
  inContext?: (candidate: Candidate) => boolean;
}

function convert(rule: GitleaksRule, lists: Allowed[]): NamedPattern {
  if (rule.path) refuse("it applies only to files with certain paths");
  if (rule.required) refuse("it needs other rules to match nearby");
  if (!rule.regex) refuse("it has no regex");
  const whole = translate(rule.regex);
  const marked = rule.secretGroup ? { pattern: whole, group: rule.secretGroup } : nameSecretGroups(whole);
  const named = marked.group ? marked : anchorLeadingRun(whole);
  const pattern = named.group ? dropNameStart(named.pattern) : named.pattern;
  const keywords = rule.keywords.map((keyword) => keyword.toLowerCase());
  // gitleaks wants a keyword somewhere in the file. Here it must be in the match or shortly before it.
  const hasKeyword = ({ before, text }: Candidate) => {
    const near = (before + text).toLowerCase();
    return keywords.some((keyword) => near.includes(keyword));
  };
  // Some keywords stand after the secret, where they have not been seen, or far before it. A match then has its own.
  const spelled = rule.regex.replaceAll("\\", "").toLowerCase();
  const needsKeyword = keywords.some((keyword) => !spelled.includes(keyword));
  const verify = (candidate: Candidate) =>
    (!needsKeyword || hasKeyword(candidate) || candidate.offset > candidate.before.length) &&
    !lists.some(({ inContext }) => inContext?.(candidate));
  const allow = lists.flatMap(({ secrets }) => secrets);
  return {
    name: rule.id,
    pattern,
    verify,
    ...(named.group && { group: named.group }),
    ...(rule.entropy && { entropy: rule.entropy }),
    ...(allow.length > 0 && { allow }),
  };
}

function compileAllowlist({ condition, regexTarget, regexes, stopwords, paths, commits }: Allowlist): Allowed {
  const needsAll = /^(?:and|&&)$/i.test(condition ?? "");
  // Text has no path and no commit.
  if (needsAll && paths.length + commits.length > 0) return { secrets: [] };
  const patterns = regexes.map(translate);
  const words = stopwords.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const stops = words.length > 0 ? [new RegExp(words.join("|"), "i")] : [];
  const matches = (candidate: Candidate) => {
    const target = targetOf(candidate, regexTarget);
    return patterns.some((pattern) => pattern.test(target));
  };
  if (needsAll && patterns.length > 0 && stops[0]) {
    return { secrets: [], inContext: (candidate) => matches(candidate) && stops.every((s) => s.test(candidate.text)) };
  }
  if (regexTarget === "match" || regexTarget === "line") return { secrets: stops, inContext: matches };
  return { secrets: [...patterns, ...stops] };
}

/** A line, or a match with the whole name that it begins in, as far as the end of the secret. */
function targetOf({ text, before, offset }: Candidate, target: string | undefined): string {
  if (target === "line") return before.slice(before.lastIndexOf("\n") + 1) + text;
  if (target !== "match") return text;
  let start = Math.max(before.length - offset, 0);
  while (offset > 0 && /[\w.-]/.test(before.charAt(start - 1))) start--;
  return before.slice(start) + text;
}

interface Allowlist {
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

interface GitleaksRule extends Allowlists {
  id: string;
  regex?: string;
  path?: string;
  secretGroup?: number;
  entropy?: number;
  keywords: string[];
  required?: unknown;
}

interface GitleaksConfig extends Allowlists {
  extend?: { useDefault?: boolean; path?: string; url?: string };
  rules: GitleaksRule[];
}

/** gitleaks reads its keys in any case, and ignores those that it does not know. */
function table<Shape extends z.ZodRawShape>(shape: Shape) {
  const keys = new Map(Object.keys(shape).map((key) => [key.toLowerCase(), key]));
  const respell = (value: unknown) =>
    isObject(value)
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

function readConfig(toml: string): GitleaksConfig {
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
