import type { Json } from "../../schema/json.ts";

// In JSON, what says that a string is secret may be its key, a sibling, or an earlier line of the same array.

/** On a text context, the label of the string, where that is not just its `key`. */
export const LABEL: unique symbol = Symbol.for("hookline.label");

/** The label of a line of a private key, which no key of an object could be mistaken for. */
export const KEY_LINE = "-----PRIVATE KEY-----";

const VALUE_KEY = /^(?:parameter|option|header|string)?_?value$/i;
const NAME_KEY = /^(?:parameter|option|header|variable)?_?(?:name|key|keyname)$/i;

/** The label of `object[key]`: its key, or for the value of a pair such as `{ name, value }`, the pair's name. */
export function labelOfEntry(object: { readonly [key: string]: Json }, key: string): string {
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

/** Gives the label of each element of an array that stands under `label`. Call it for every element, in order. */
export function labelElements(label: string | undefined): (element: Json) => string | undefined {
  let inKey = false;
  return (element) => {
    if (typeof element !== "string") return label;
    if (!inKey && !OPENS_KEY.test(element)) return label;
    inKey = !CLOSES_KEY.test(element);
    return KEY_LINE;
  };
}
