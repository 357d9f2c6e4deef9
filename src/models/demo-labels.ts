import { isRecord, type Json, type JsonObject } from "../schema/json.ts";

const LABELLED = /([\w-]{1,64}):\s+(\S.*)/;

/** The strings and numbers of an object's schema that a text gives as `name: value`, on lines or between commas. */
export function labelledValues({ properties }: JsonObject, text: string): JsonObject {
  const given = new Map<string, string>();
  for (const piece of text.split(/\n|, /)) {
    const [, name, value] = LABELLED.exec(piece) ?? [];
    if (name && value) given.set(name.toLowerCase(), value.trim());
  }
  const entries = Object.entries(isRecord(properties) ? properties : {}).flatMap(([name, node]): [string, Json][] => {
    const value = given.get(name.toLowerCase());
    if (value === undefined || !isRecord(node)) return [];
    if (node.type === "string") return [[name, value]];
    const isNumber = (node.type === "number" || node.type === "integer") && Number.isFinite(Number(value));
    return isNumber ? [[name, Number(value)]] : [];
  });
  return Object.fromEntries(entries);
}
