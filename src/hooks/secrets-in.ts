export interface Span {
  readonly start: number;
  readonly end: number;
}

export type FindSecrets = (text: string) => readonly Span[];

/**
 * On `redact()` and `mask()`, and on a tool's context for all such hooks of the run: where a text holds secrets. A tool
 * that must cut its output before those hooks see it can then cut outside them.
 */
export const SECRETS_IN: unique symbol = Symbol.for("hookline.secretsIn");

export interface KnowsSecrets {
  [SECRETS_IN]?: FindSecrets;
}
