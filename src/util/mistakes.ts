import type * as z from "zod";
import { ConfigError, Refusal } from "../schema/errors.ts";

export interface Mistake {
  path: string;
  message: string;
}

/** `["agents", "a", "hooks", 0]` as `agents.a.hooks[0]`. */
export function formatPath(path: readonly PropertyKey[]): string {
  return path.map((key, i) => (typeof key === "number" ? `[${key}]` : `${i ? "." : ""}${String(key)}`)).join("");
}

/** Says that `name` is not valid, and which valid name is nearest. */
export function unknownName(kind: string, name: string, valid: readonly string[]): string {
  const shown = name.slice(0, 64);
  const distances = valid.map((candidate) => editDistance(shown.toLowerCase(), candidate.toLowerCase()));
  const nearest = valid[distances.indexOf(Math.min(...distances))];
  return `unknown ${kind} ${JSON.stringify(shown)}${nearest === undefined ? "" : `; did you mean "${nearest}"?`}`;
}

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      next.push(Math.min((row[j] ?? 0) + Number(a[i] !== b[j]), (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    }
    row = next;
  }
  return row[b.length] ?? 0;
}

const MAX_UNKNOWN_KEYS = 20;

/** Pass to `safeParse`, so that an unknown key or enum value is reported with the nearest valid one. */
export const SUGGEST: z.core.ParseContext<z.core.$ZodIssue> = {
  error(issue) {
    if (issue.code === "unrecognized_keys") {
      const valid = Object.keys((issue.inst as z.ZodObject).shape);
      const keys = issue.keys.slice(0, MAX_UNKNOWN_KEYS);
      return keys.map((key) => unknownName("key", key, valid)).join("\n");
    }
    if (issue.code === "invalid_value" && typeof issue.input === "string") {
      return `${unknownName("value", issue.input, issue.values.map(String))} (one of ${issue.values.join(", ")})`;
    }
    return undefined;
  },
};

/** One entry for each field that is wrong. */
export function listMistakes(issues: readonly z.core.$ZodIssue[], base: readonly PropertyKey[] = []): Mistake[] {
  return issues.flatMap((issue): Mistake[] => {
    const path = [...base, ...issue.path];
    if (issue.code === "unrecognized_keys") {
      return issue.message
        .split("\n")
        .map((message, i) => ({ path: formatPath([...path, issue.keys[i] ?? ""]), message }));
    }
    if (issue.code === "invalid_key") return listMistakes(issue.issues, path);
    // For a union, report the branch that got past the type check: it is the one that the writer meant.
    const meant =
      issue.code === "invalid_union" &&
      issue.errors.find((branch) => branch.some((inner) => inner.path.length > 0 || inner.code !== "invalid_type"));
    return meant ? listMistakes(meant, path) : [{ path: formatPath(path), message: issue.message }];
  });
}

export function formatMistakes(mistakes: readonly Mistake[], separator = "; "): string {
  return mistakes.map(({ path, message }) => (path ? `${path}: ${message}` : message)).join(separator);
}

/** `SUGGEST` for a schema that is used only once, for which compiling a parser would cost more than it saves. */
export const ONCE: z.core.ParseContext<z.core.$ZodIssue> = { ...SUGGEST, jitless: true };

/** Parses what a user wrote in the startup module, or throws a `ConfigError` with each mistake under `path`. */
export function parseOptions<T>(schema: z.ZodType<T>, options: unknown, ...path: PropertyKey[]): T {
  const result = schema.safeParse(options, ONCE);
  if (result.success) return result.data;
  throw new ConfigError(formatMistakes(listMistakes(result.error.issues, path), "\n"));
}

export const MAX_MISTAKES = 20;

/** The refusal of a request that has these mistakes. */
export function invalidFields(issues: readonly z.core.$ZodIssue[]): Refusal {
  const mistakes = listMistakes(issues.slice(0, MAX_MISTAKES)).slice(0, MAX_MISTAKES);
  const fields = mistakes.map(({ path, message }) => ({ path: path.slice(0, 200), message }));
  return new Refusal("invalid_request", formatMistakes(fields), { fields });
}
