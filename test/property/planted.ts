import { noise, SECRETS } from "../support/secrets.ts";

// The values that a case plants, each of which some hook or rule must keep from somewhere.

/** `redact` knows this by its shape. Its letters also make a valid name for a function. */
export const KEY = SECRETS["github-token"];
/** `redact` is given this as a listed value. JSON escapes two of its characters. */
export const PHRASE = `${noise(14, "phrase")}"\\ ${noise(14, "passphrase")}`;
/** `transformContext` hides this from the model. */
export const ADDRESS = `12 ${noise(14, "address")} Street`;
/** `mask` hides this from the model, and gives it back to tools and readers. */
export const EMAIL = `${noise(14, "email").toLowerCase()}@example.com`;
/** A tool returns this under a label, without which no rule would know it. A URL escapes one of its characters. */
export const PASSWORD = `${noise(14, "password")}/1`;
/** Both `mask` and `redact` know this by its shape, but only whole. Long texts are cut in a list of it. */
export const TOKEN = `ghp_${noise(36, "token")}`;
/** No hook knows this. It is put where nothing may ever show it: claims, metadata, a provider's state. */
export const PRIVATE = noise(20, "private");

/** Any ten characters of a value's random part hold one of these, so one that leaks cut or in deltas is found too. */
export function pieces(value: string): string[] {
  const runs = value.match(/[A-Za-z0-9]{14,}/g) ?? [];
  return runs.flatMap((run) => Array.from(run.matchAll(/(?=(.{8})).{3}/g), ([, piece]) => piece!));
}

export const TRACES = {
  key: pieces(KEY),
  phrase: pieces(PHRASE),
  address: pieces(ADDRESS),
  email: pieces(EMAIL),
  password: pieces(PASSWORD),
  token: pieces(TOKEN),
  private: pieces(PRIVATE),
};

/** The text round the first place where a needle is in one of the texts, if there is one. */
export function found(texts: string[], needles: string[]): string[] {
  if (needles.length === 0) return [];
  // A playing has megabytes to search, so each text is read once for all the needles.
  const text = [...new Set(texts)].join("\n");
  const at = text.search(needles.map(RegExp.escape).join("|"));
  return at < 0 ? [] : [text.slice(Math.max(0, at - 200), at + 60)];
}

/** The ways in which a model may write a placeholder. */
export const SPELLINGS = {
  exact: (placeholder: string) => placeholder,
  lower: (placeholder: string) => placeholder.toLowerCase(),
  bare: (placeholder: string) => placeholder.slice(1, -1),
  html: (placeholder: string) => placeholder.replace("<", "&lt;").replace(">", "&gt;"),
  markdown: (placeholder: string) => placeholder.replace(/[<>]/g, "\\$&"),
  url: (placeholder: string) => encodeURIComponent(placeholder),
};
export type Spelling = keyof typeof SPELLINGS;
