import { parseJson } from "../../schema/json.ts";
import { spellings } from "../redact/spellings.ts";

/** A value as JSON encoders write it; and if it was found in JSON text, as it is once that is parsed. */
export function otherForms(value: string): string[] {
  const parsed = unescapeJson(value);
  const forms = [...spellings(value), ...(parsed?.trim() ? spellings(parsed) : [])];
  return forms.filter((form) => form !== value);
}

/** Gives the value of a stretch of `text`, if `text` is JSON, and the stretch begins a string and has escapes. */
export function createDecoder(text: string): (start: number, end: number) => string | undefined {
  let isJson: boolean | undefined;
  return (start, end) => {
    const decoded = text[start - 1] === '"' ? unescapeJson(text.slice(start, end)) : undefined;
    if (decoded === undefined) return undefined;
    isJson ??= typeof parseJson(text) === "object";
    return isJson ? decoded : undefined;
  };
}

function unescapeJson(text: string): string | undefined {
  return text.includes("\\") ? (parseJson(`"${text}"`) as string | undefined) : undefined;
}
