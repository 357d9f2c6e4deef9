// Properties that need one short exchange rather than a whole configuration, and so can be drawn many more times.

import { type Random, seeded } from "../../support/random.ts";
import { flushedText, resentResults } from "./gateway.ts";
import { cuts, files, spellings } from "./masks.ts";
import { maskedRequests, redactedReplies, repliesDown, requestsUp } from "./passthrough.ts";

export interface Property<Drawn> {
  draw(random: Random): Drawn;
  /** Throws if the property does not hold. `random` is for what is drawn along the way, such as a stream's cuts. */
  check(drawn: Drawn, random: Random): Promise<void>;
}

export const PROPERTIES: Record<string, Property<unknown>> = {
  "a file that the model writes back has the same bytes": files,
  "a placeholder is restored however it is spelt and cut": spellings,
  "nothing is cut before it is masked": cuts,
  "a resent result is judged for whoever sends it": resentResults,
  "a blocking response has the text of a stream": flushedText,
  "a request comes out as it went in": requestsUp,
  "a masked request differs only in its secrets": maskedRequests,
  "a reply comes out as it went in": repliesDown,
  "a secret in a reply reaches neither the caller nor the store": redactedReplies,
};

/** Checks one case of a property. Gives what went wrong, if anything did, and how to see it again. */
export async function checkCase(name: string, seed: number, number: number): Promise<string[]> {
  const { draw, check } = PROPERTIES[name]!;
  const random = seeded(seed, `${name} ${number}`);
  const drawn = draw(random);
  try {
    await check(drawn, random);
    return [];
  } catch (error) {
    const again = `SEED=${seed} CASE=${number} npm test -- test/property -t "${name}"`;
    return [[again, String(error), `case: ${JSON.stringify(drawn)}`].join("\n  ")];
  }
}
