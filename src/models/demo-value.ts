import { isSchema, resolve } from "../dialects/fit/schemas.ts";
import type { Json, JsonObject } from "../schema/json.ts";

const FORMATS: Record<string, string> = {
  "date-time": "2026-01-01T12:00:00Z",
  date: "2026-01-01",
  time: "12:00:00",
  duration: "PT1H",
  email: "demo@example.com",
  hostname: "example.com",
  uri: "https://example.com/",
  ipv4: "192.0.2.1",
  ipv6: "2001:db8::1",
  uuid: "00000000-0000-4000-8000-000000000000",
};
/** A caller may bring the schema, so these bound the work and the size of the value. */
const MAX_VALUES = 10_000;
const MAX_READ_LENGTH = 1024 * 1024;
const MAX_DEPTH = 32;
const MAX_TEXT_LENGTH = 1000;

/** A small value that fits a JSON Schema, short of a `pattern` with no `examples` or `default` beside it. */
export function demoValue(root: JsonObject): Json {
  let left = MAX_VALUES;
  let read = 0;

  function make(node: Json | undefined, depth: number): Json {
    if (!isSchema(node) || depth > MAX_DEPTH || read > MAX_READ_LENGTH || left-- <= 0) return null;
    const listed = [node.enum, node.examples].find((list) => Array.isArray(list) && list.length > 0);
    const given = [node.const, node.default, (listed as Json[] | undefined)?.[0]].find((value) => value !== undefined);
    // References may lead to a node many times, and what it holds is paid for each time.
    read += JSON.stringify([given, node.$ref, node.required, node.type, node.format]).length;
    for (const list of [node.allOf, node.anyOf, node.oneOf, node.prefixItems])
      read += Array.isArray(list) ? 4 * list.length : 0;
    if (given !== undefined) return given;
    const inner = (child: Json | undefined): Json => make(child, depth + 1);
    if (node.$ref) return inner(resolve(root, node.$ref));
    if (Array.isArray(node.allOf)) {
      const parts = node.allOf.map(inner);
      if (!parts.every(isSchema)) return parts[0] ?? null;
      if (parts.length === 1 || read > MAX_READ_LENGTH) return parts[0] ?? {};
      const entries = parts.flatMap(Object.entries);
      read += 8 * entries.length;
      return Object.fromEntries(entries);
    }
    // Further down, a recursive schema is brought to an end by null or an empty list.
    const deep = depth > 3;
    const union = node.anyOf ?? node.oneOf;
    if (Array.isArray(union) && !node.properties)
      return deep && union.some((branch) => isSchema(branch) && branch.type === "null") ? null : inner(union[0]);

    switch ([node.type ?? (node.properties ? "object" : "string")].flat()[0]) {
      case "object": {
        const names = Array.isArray(node.required) ? node.required.map(String) : [];
        return Object.fromEntries(names.map((name) => [name, inner((node.properties as JsonObject)?.[name] ?? {})]));
      }
      case "array": {
        if (Array.isArray(node.prefixItems)) return node.prefixItems.map(inner);
        const length = Math.min(Math.max(bound(node.minItems, 0), deep ? 0 : 1), bound(node.maxItems, left), left);
        return Array.from({ length }, () => inner(node.items ?? {}));
      }
      case "integer":
      case "number":
        return demoNumber(node);
      case "boolean":
        return true;
      case "null":
        return null;
      default:
        return Object.hasOwn(FORMATS, String(node.format)) ? (FORMATS[String(node.format)] as string) : demoText(node);
    }
  }
  return make(root, 0);
}

const bound = (value: Json | undefined, otherwise: number): number => (typeof value === "number" ? value : otherwise);

function demoText({ minLength, maxLength }: JsonObject): string {
  return "demo".padEnd(Math.min(bound(minLength, 0), MAX_TEXT_LENGTH), "o").slice(0, bound(maxLength, MAX_TEXT_LENGTH));
}

function demoNumber(node: JsonObject): number {
  const low = Math.max(bound(node.minimum, -Infinity), bound(node.exclusiveMinimum, -Infinity));
  const high = Math.min(bound(node.maximum, Infinity), bound(node.exclusiveMaximum, Infinity));
  const step = bound(node.multipleOf, 1);
  const fits = (n: number): boolean =>
    Number.isFinite(n) && n >= low && n <= high && n !== node.exclusiveMinimum && n !== node.exclusiveMaximum;
  const [first, last] = [Math.ceil(low / step) * step, Math.floor(high / step) * step];
  return [step, first, first + step, last, last - step, (low + high) / 2].find(fits) ?? step;
}
