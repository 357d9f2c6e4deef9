// Checks at startup of the tools and arguments that a hook's options name. Each gives its mistakes, by their paths.

import { type AgentOutline, type Json, type JsonObject, unknownName } from "../kit.ts";
import { isObject } from "./common.ts";

/** The names of a caller's own tools are not known until it calls. */
function mayBeCallers(agents: readonly AgentOutline[], name: string): boolean {
  return agents.some(
    ({ hasHook, acceptsTools, tools }) => hasHook && acceptsTools && !tools.some((one) => one.name === name),
  );
}

export function unknownTools(agents: readonly AgentOutline[], option: string, listed: Iterable<string>): string[] {
  const names = [...new Set(agents.flatMap(({ tools }) => tools.map(({ name }) => name)))];
  return [...listed]
    .filter((name) => !names.includes(name) && !mayBeCallers(agents, name))
    .map((name) => `${option}: ${unknownName("tool", name, names)}`);
}

export function unknownArguments(
  agents: readonly AgentOutline[],
  option: string,
  byTool: ReadonlyMap<string, readonly string[]>,
): string[] {
  return [...byTool].flatMap(([name, wanted]) => {
    const named = (among: readonly AgentOutline[]) =>
      among.flatMap(({ tools }) => tools).filter((one) => one.name === name);
    if (named(agents.filter(({ hasHook }) => hasHook)).length === 0 && mayBeCallers(agents, name)) return [];
    const lists = named(agents).map(({ parameters }) => argumentsOf(parameters));
    if (lists.length === 0 || lists.includes(undefined)) return [];
    const known = lists.flatMap((list) => Object.keys(list ?? {}));
    return wanted
      .filter((argument) => !known.includes(argument))
      .map((argument) => `${option}.${name}: ${unknownName("argument", argument, known)}`);
  });
}

/** The arguments that a tool's JSON Schema lists, each with its own schema. Undefined if it has no list, and so takes any. */
export function argumentsOf(root: JsonObject): JsonObject | undefined {
  const lists: JsonObject[] = [];
  const schemas = new Set<Json | undefined>([root]);
  for (const schema of schemas) {
    if (!isObject(schema)) continue;
    const { properties, anyOf, oneOf, allOf, $ref } = schema;
    if (isObject(properties)) lists.push(properties);
    for (const branch of [anyOf, oneOf, allOf].flat()) schemas.add(branch);
    if (typeof $ref !== "string") continue;
    const [, ...path] = $ref.split("/");
    schemas.add(path.reduce<Json | undefined>((at, key) => (isObject(at) ? at[key] : undefined), root));
  }
  return lists.length > 0 ? Object.fromEntries(lists.flatMap(Object.entries)) : undefined;
}
