/** A caller's name for a model is stored, logged and sent to a provider as it is, so it is short and plain. */
const MODEL_NAME = /^[!-~]{1,256}$/;

export const MODEL_NAME_RULE = "A model's name is 1 to 256 characters of printable ASCII, with no spaces";

export const isModelName = (name: string): boolean => MODEL_NAME.test(name);

/** How well a key of `models` that ends in `*` fits a name: its length, or 0 if it does not fit. */
export function matchLength(pattern: string, name: string): number {
  return isModelName(name) && name.startsWith(pattern.slice(0, -1)) ? pattern.length : 0;
}
