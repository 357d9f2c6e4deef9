// Keeps people's names from the model's provider. No pattern can find a name, so a Presidio analyzer is asked.
//   PRESIDIO_URL=http://127.0.0.1:5002 bun src/cli.ts serve --config examples/presidio.ts
import { defineConfig, demoModel, type HookContext, mask } from "hookline";

const { PRESIDIO_URL } = process.env;
if (!PRESIDIO_URL) throw new Error("Set PRESIDIO_URL to the address of a Presidio analyzer.");

async function findNames(text: string, { signal }: HookContext) {
  const response = await fetch(new URL("/analyze", PRESIDIO_URL), {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ text, language: "en", entities: ["PERSON"], score_threshold: 0.5 }),
    signal,
  });
  // This fails the run, so nothing is sent that Presidio has not read.
  if (!response.ok) throw new Error(`Presidio answered ${response.status}`);
  const found = (await response.json()) as { entity_type: string; start: number; end: number }[];

  // Presidio counts code points and JavaScript counts UTF-16 units, so each emoji would shift a match by one.
  const offsets = [0];
  for (const character of text) offsets.push((offsets.at(-1) as number) + character.length);
  return found.map(({ entity_type, start, end }) => ({
    rule: entity_type,
    start: offsets[start] as number,
    end: offsets[end] as number,
  }));
}

export default defineConfig({
  agents: { assistant: { model: demoModel() } },
  hooks: [mask({ detect: findNames })],
});
