import { isRecord } from "../../schema/json.ts";

/** So many characters of a secret in a row are a leak. */
export const LEAK_LENGTH = 8;

/** Every stretch of the secret that would count as a leak, as it is and as JSON writes it. Case is ignored. */
export function fragmentsOf(secret: string): string[] {
  const length = Math.min(LEAK_LENGTH, secret.length);
  const forms = [secret, JSON.stringify(secret).slice(1, -1)].map((form) => form.toLowerCase());
  const stretches = (form: string) =>
    Array.from({ length: form.length - length + 1 }, (_, i) => form.slice(i, i + length));
  return [...new Set(forms.flatMap(stretches))];
}

/** Every string and key in a value, with the deltas of each type joined again as a client would join them. */
export function textOf(value: unknown): string {
  const strings = new Set<string>();
  const deltas = new Map<string, string>();
  const visit = (part: unknown): void => {
    if (typeof part === "string") strings.add(part);
    else if (Array.isArray(part)) part.forEach(visit);
    else if (isRecord(part)) {
      const { type, text } = part;
      if (typeof type === "string" && type.endsWith(".delta")) deltas.set(type, (deltas.get(type) ?? "") + text);
      visit(Object.entries(part));
    }
  };
  visit(value);
  return [...strings, ...deltas.values()].join("\0").toLowerCase();
}

/** Makes a test for any of the fragments, whose cost does not grow with their number. */
export function containsAny(fragments: readonly string[]): (text: string) => boolean {
  const wanted = new Set(fragments);
  const length = fragments[0]?.length ?? 0;
  return (text) => {
    for (let i = 0; i + length <= text.length; i++) if (wanted.has(text.slice(i, i + length))) return true;
    return false;
  };
}
