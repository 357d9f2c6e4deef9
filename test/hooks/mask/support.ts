import { type MaskOptions, mask } from "hookline";
import { testRun } from "hookline/testing";

export const PLACEHOLDER = /<[A-Z\d_]+_[\da-f]{6,12}>/g;

/** The placeholders in a value, in order. */
export const placeholdersIn = (value: unknown): string[] => JSON.stringify(value).match(PLACEHOLDER) ?? [];

/** A model that says back the last message. */
export const echo = ({ messages }) => messages.at(-1).content;

/** Finds a value only after its label, whatever the presets do. */
export const LABELLED = { presets: [], patterns: [/(?<=code word: )\S+/] } satisfies MaskOptions;

/** What the provider is sent for one message, and what the reader gets when the model says it back. */
export async function roundTrip(input: string, options?: MaskOptions) {
  const { requests, text, run } = await testRun({ hooks: [mask(options)] }, echo, { input });
  return { sent: requests[0]?.messages[0].content, text, run };
}

/** Hides the tags, which differ from store to store. */
export const untagged = (text: string) => text.replace(/_[\da-f]{6}>/g, ">");

/** A text cut in two at every place, and then into single characters. */
export const cuts = (text: string) => [
  ...Array.from({ length: text.length - 1 }, (_, i) => [text.slice(0, i + 1), text.slice(i + 1)]),
  text.split(""),
];

/** The ways in which a model may escape a placeholder. */
export const SPELL = {
  html: (placeholder: string) => placeholder.replace("<", "&lt;").replace(">", "&gt;"),
  url: (placeholder: string) => encodeURIComponent(placeholder),
  markdown: (placeholder: string) => placeholder.replace(/[<>]/g, "\\$&"),
  json: (placeholder: string) => placeholder.replace("<", "\\u003c").replace(">", "\\u003e"),
};

/** A password that nothing but its label gives away. */
export const PASSWORD = "Xk7qPz93mWv2Lr";

export const KEY_LINES = [
  "-----BEGIN PRIVATE KEY-----",
  "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj",
  "+zEfYyjiWA4R4/M2bS1GB4t7NXp98C3SC6dVMvDuictGeurT8jNbvJZHtCSuYEvu",
  "12oSfm76oqFvAp8Gy0iz5sxjZmSnXyCdPEovGhLa0VzMaQ8s+CLOyS56YyCFGeJZ",
  "qg==",
  "-----END PRIVATE KEY-----",
];
