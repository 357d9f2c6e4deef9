import { readFileSync } from "node:fs";
import { join } from "node:path";
import { redact } from "hookline";

/** How much `redact` keeps back of English prose, on average after each four-character delta. */
export async function heldCharacters(): Promise<Record<string, number>> {
  const docs = ["internals/architecture", "guides/durability"].map((name) =>
    readFileSync(join(import.meta.dirname, `../docs/${name}.md`), "utf8"),
  );
  const deltas = docs.join("\n").match(/.{1,4}/gs)!;
  const held = async (presets) => {
    const filter = await redact({ presets }).onText({ channel: "text" });
    let [holding, sum] = [0, 0];
    for (const delta of deltas) {
      holding += delta.length - (await filter.push(delta)).length;
      sum += holding;
    }
    return sum / deltas.length;
  };
  return { "characters held, secrets": await held(["secrets"]), "with pii too": await held(["secrets", "pii"]) };
}
