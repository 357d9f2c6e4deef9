import type { Json } from "../../schema/json.ts";

// In JSON, what says that a string is secret may be its key, a sibling, or an earlier line of the same array.

/** On a text context, the label of the string, where that is not just its `key`. */
export const LABEL: unique symbol = Symbol.for("hookline.label");

/** The label of a line of a private key, which no key of an object could be mistaken for. */
export const KEY_LINE = "-----PRIVATE KEY-----";

const VALUE_KEY = /^(?:parameter|option|header|string)?_?value$/i;
const NAME_KEY = /^(?:parameter|option|header|variable)?_?(?:name|key|keyname)$/i;

/** The label of a Kubernetes Secret's `data`, all of whose entries are secret. */
const ALL_SECRET = "-----SECRETS-----";

/**
 * The label of `object[key]`, where `object` stands under `outer`: its key, or for the value of a pair such as
 * `{ name, value }`, the pair's name.
 */
export function labelOfEntry(object: { readonly [key: string]: Json }, key: string, outer?: string): string {
  if (outer === ALL_SECRET) return "secret";
  if (object.kind === "Secret" && (key === "data" || key === "stringData")) return ALL_SECRET;
  if (!VALUE_KEY.test(key)) return key;
  // As Terraform and AWS's parameter store mark a secret.
  if (object.sensitive === true || object.Type === "SecureString") return "secret";
  for (const [sibling, name] of Object.entries(object)) {
    if (typeof name === "string" && NAME_KEY.test(sibling)) return name;
  }
  return key;
}

const OPENS_KEY = /-----BEGIN [A-Z\d ]{0,40}PRIVATE KEY(?: BLOCK)?-----\s*$/;
const CLOSES_KEY = /-----END [A-Z\d ]{0,40}PRIVATE KEY/;

/** As in a list of arguments or of headers. */
const NAMES_NEXT = /^[\w.-]{0,40}(?:pass(?:word|wd|phrase)|secret|token|(?:api|access)[_-]?key|authorization|cookie)$/i;

/** A list of names may have `password` in it too, so what follows is a value only after an option, or with a digit. */
function isValueOf(name: string, element: string): boolean {
  return NAMES_NEXT.test(name) && (name.startsWith("--") ? !element.startsWith("-") : /\d/.test(element));
}

/** Gives the label of each element of an array that stands under `label`. Call it for every element, in order. */
export function labelElements(label: string | undefined): (element: Json) => string | undefined {
  let inKey = false;
  let previous = "";
  return (element) => {
    const name = previous;
    previous = typeof element === "string" ? element : "";
    if (typeof element !== "string") return label;
    if (!inKey && !OPENS_KEY.test(element)) return isValueOf(name, element) ? name : label;
    inKey = !CLOSES_KEY.test(element);
    return KEY_LINE;
  };
}
