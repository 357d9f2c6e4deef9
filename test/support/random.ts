import { createHash } from "node:crypto";

export type Random = ReturnType<typeof seeded>;

/** Each name has a sequence of its own, so what one client draws does not depend on how the others were scheduled. */
export function seeded(seed: number, name: string) {
  let draws = 0;
  const fraction = () => createHash("sha256").update(`${seed} ${name} ${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const below = (limit: number) => Math.floor(fraction() * limit);
  return {
    below,
    chance: (probability: number) => fraction() < probability,
    pick: <T>(choices: readonly T[]) => choices[below(choices.length)] as T,
  };
}
