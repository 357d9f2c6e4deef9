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
