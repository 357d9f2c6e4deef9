// What drawn requests and replies are made of, and how two of them are compared.

import type { Json } from "../../support/provider.ts";
import type { Random } from "../../support/random.ts";
import { noise } from "../../support/secrets.ts";

const TEXTS = ["", " ", "Hi.", "Hi.", "Two\nlines", "\n", "Ends\n\n", "\nBegins", 'é "😀" \\n\t', "{}", "data: none"];

/** Some of these mean something elsewhere in a request, or to JavaScript. */
const KEYS = ["x_new", "Odd Key", "", "__proto__", "constructor", "toString", "7", "note", "owner_id", "my_signature"];
const INNER_KEYS = [...KEYS, "type", "text", "content", "name", "id", "data", "url", "input", "tools", "schema"];

export type Drawing = ReturnType<typeof drawing>;

/** `secrets` are planted in a part of all texts. */
export function drawing(random: Random, secrets: readonly string[] = []) {
  const { below, chance, pick } = random;
  let ids = 0;

  const list = <T>(most: number, make: () => T, least = 0): T[] =>
    Array.from({ length: least + below(most - least + 1) }, make);
  const oneOf = (...makers: (() => Json)[]): Json => pick(makers)();
  const plain = () => pick(TEXTS);
  const text = () => (secrets.length > 0 && chance(0.3) ? `${plain()} ${pick(secrets)} ${plain()}` : plain());
  const shuffled = <T>(items: T[]): T[] =>
    items
      .map((item) => ({ item, place: below(1000) }))
      .sort((a, b) => a.place - b.place)
      .map(({ item }) => item);

  function value(depth = 2): Json {
    if (depth === 0 || chance(0.5)) return oneOf(text, text, () => pick([null, true, false, 0, -1.5, 1e21]));
    return chance(0.4) ? list(2, () => value(depth - 1)) : data(depth - 1);
  }

  function data(depth = 1): Json {
    const key = () => (secrets.length > 0 && chance(0.1) ? pick(secrets) : pick(INNER_KEYS));
    return Object.fromEntries(list(3, () => [key(), value(depth)]));
  }

  /** Has the `fields`, some of the `optional` ones and perhaps some that no protocol knows, in any order. */
  function object(fields: Json, optional: Json = {}): Json {
    const unknown = chance(0.25) ? list(2, () => [pick(KEYS), value()], 1) : [];
    const some = Object.entries(optional).filter(() => chance(0.3));
    return Object.fromEntries(shuffled([...Object.entries(fields), ...some, ...unknown]));
  }

  const id = (prefix: string) => `${prefix}_${++ids}${noise(8, `${ids}`)}`;
  /** Text that a provider would not leave empty. */
  const words = () => text() || "Yes.";
  /** A call's arguments, which need not be compact. */
  const json = () => JSON.stringify(data(), null, pick([0, 0, 1]));
  const opaque = () => `${noise(40, id("opaque"))}==`;
  return { ...random, list, oneOf, plain, text, words, shuffled, value, data, object, id, json, opaque };
}

const isContainer = (value: unknown) => typeof value === "object" && value !== null;

/** Says where two values differ, in anything but the order of their keys. */
export function differences(got: Json, expected: Json, path = ""): string[] {
  if (!isContainer(got) || !isContainer(expected) || Array.isArray(got) !== Array.isArray(expected))
    return got === expected ? [] : [`${path}: ${JSON.stringify(got)} for ${JSON.stringify(expected)}`];
  const own = (value: Json, key: string) => Object.getOwnPropertyDescriptor(value, key)?.value;
  const keys = new Set([...Object.keys(expected), ...Object.keys(got)]);
  return [...keys].flatMap((key) => differences(own(got, key), own(expected, key), `${path}/${key}`));
}
