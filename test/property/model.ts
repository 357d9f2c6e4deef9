import { setImmediate as tick } from "node:timers/promises";
import { type Model, ModelError, type ModelEvent, type ModelRequest } from "hookline";
import { type Random, seeded } from "../support/random.ts";
import type { CallName } from "./case.ts";
import { thrownBy } from "./faults.ts";
import { EMAIL, PRIVATE, SPELLINGS, type Spelling, TOKEN } from "./planted.ts";
import type { Scene } from "./scene.ts";

const ALL_SPELLINGS = Object.keys(SPELLINGS) as Spelling[];

const BARE_FINISH = { type: "finish", reason: "stop" };
const NONSENSE = [
  null,
  { type: "text", text: 5 },
  { type: "call" },
  BARE_FINISH,
  { type: "finish", reason: "stop", usage: { inputTokens: "1", outputTokens: Number.POSITIVE_INFINITY } },
];

/** A model that takes the case's steps, and says the planted values wherever it can. `helper` is the sub-agent's. */
export function plantingModel(scene: Scene, name: "main" | "spare" | "helper"): Model {
  return {
    name,
    async *stream(request) {
      const text = promptText(request);
      const hadState = request.messages.some(
        ({ state }) => state !== undefined && !JSON.stringify(state).includes(name),
      );
      const number = scene.prompts.push({ model: name, text, hadState });
      if (passwordIn(scene, text)) scene.knowing.add(scene.threadId);
      const random = seeded(scene.case.seed, `case ${scene.case.number} call ${number}`);
      const purpose = request.instructions.startsWith("Summarise") ? "summary" : name === "helper" ? "helper" : "step";
      const calls = callsOf(scene, purpose, request);
      const usage = { inputTokens: Math.ceil(text.length / 4), outputTokens: 1 + random.below(500) };
      const reason = random.chance(0.1) ? PRIVATE : "stop";
      const finish = { type: "finish", reason, usage, state: `${name} ${PRIVATE}` } as ModelEvent;
      const mark = `${scene.name}-reply${number}-`;
      if (purpose === "step") scene.lastMark = mark;
      const events = [...reply(scene, random, { request, purpose, text, calls, mark }), finish];

      for (let at = 0; at < events.length; ) {
        if (random.chance(0.3)) await tick();
        const fault = await scene.moments.at(`model ${purpose}`);
        if (fault?.kind === "nonsense") {
          const nonsense = NONSENSE[fault.form % NONSENSE.length];
          // A bare finish is accepted. In the middle of a call it would leave half a key, which no filter can know.
          const isInCall = events[at]?.type === "arguments";
          yield [(nonsense === BARE_FINISH && isInCall ? null : nonsense) as ModelEvent];
        }
        if (fault)
          throw fault.kind === "nonsense" ? new ModelError("it gave up") : thrownBy(fault, scene.key, scene.phrase);
        const batch = events.slice(at, at + 1 + random.below(6));
        at += batch.length;
        request.signal.throwIfAborted();
        if (at === events.length) scene.reported.push(usage.inputTokens + usage.outputTokens);
        if (at === events.length && purpose === "step" && calls.length > 0 && scene.moments.armed) scene.stepsTaken++;
        yield batch;
      }
    },
  };
}

function promptText({ instructions, messages, settings, output }: ModelRequest): string {
  const files = messages.flatMap(({ files = [] }) => files.map(({ data }) => Buffer.from(data, "base64").toString()));
  return JSON.stringify([instructions, messages.map(({ state: _, ...message }) => message), files, settings, output]);
}

/** The password's placeholder, if the prompt has it. The model first meets it under its label. */
function passwordIn(scene: Scene, prompt: string): string | undefined {
  scene.placeholder ??= /dbPassword\\*":\\*"(<SECRET_\w+>)/.exec(prompt)?.[1];
  return scene.placeholder && prompt.includes(scene.placeholder) ? scene.placeholder : undefined;
}

function callsOf(scene: Scene, purpose: string, { messages }: ModelRequest): CallName[] {
  if (purpose === "helper") return messages.length === 1 ? ["look", "pay"] : [];
  if (scene.case.looksEarlier && scene.exchanges.length === 0 && scene.prompts.length === 1) return ["look"];
  return (purpose === "step" && scene.moments.armed && scene.case.steps[scene.stepsTaken]) || [];
}

interface Turn {
  request: ModelRequest;
  purpose: string;
  /** The whole prompt. */
  text: string;
  calls: CallName[];
  /** Begins the reply's text, and no other. */
  mark: string;
}

function* reply(scene: Scene, random: Random, { request, purpose, text, calls, mark }: Turn): Generator<ModelEvent> {
  const { key, phrase } = scene;
  // A model knows a masked value only by its placeholder.
  const placeholder = /<EMAIL_\w+>/.exec(text)?.[0];
  const password = passwordIn(scene, text);
  const spelt = (spellings: Spelling[]) => {
    const spell = SPELLINGS[scene.phase === "idle" ? "exact" : random.pick(spellings)];
    const email = scene.case.mask ? (placeholder ? spell(placeholder) : "nobody") : EMAIL;
    const [note, word] = [`${key} or ${phrase} to ${email}`, password && spell(password)];
    return { note, word, prose: word ? `${note} at door ${word} now` : note };
  };
  const { prose } = spelt(ALL_SPELLINGS);
  const isTyped = request.output !== undefined && calls.length === 0;
  // The complaint about a wrong answer puts a label before the key, which would be news to `mask`.
  const misfit = isTyped && random.chance(0.3) && !text.includes("does not fit") && scene.phase !== "idle";
  const said = isTyped ? JSON.stringify({ [misfit ? key : "answer"]: `${mark} ${prose}` }) : `${mark} ${prose}.`;

  for (const piece of cut(random, `Thinking of ${prose}. `)) yield { type: "reasoning", text: piece };
  for (const piece of [said.slice(0, said.indexOf(" ")), ...cut(random, said.slice(said.indexOf(" ")))]) {
    yield { type: "text", text: piece };
    if (random.chance(0.2)) yield { type: "reasoning", text: "hm " };
  }
  if (purpose === "summary" && random.chance(0.5)) {
    // This makes the summary too long, so that it is cut in the list.
    const token = /<GITHUB_TOKEN_\w+>(?=\/)/.exec(text)?.[0] ?? TOKEN;
    yield { type: "text", text: ` ${"-".repeat(random.below(41))} ${`${token}/`.repeat(30)}` };
  }
  for (const [index, call] of calls.entries()) {
    yield { type: "call", name: call === "invented" ? key : call === "garbled" ? "look" : call };
    // The spelling of a URL would rightly change the values that the tool gets.
    const { note, word, prose } = spelt(ALL_SPELLINGS.filter((spelling) => spelling !== "url"));
    const input = JSON.stringify(call === "helper" ? { input: prose } : { note, word, limit: "none" });
    const written = call === "garbled" ? input.slice(0, -1) : input;
    for (const piece of cut(random, written)) yield { type: "arguments", index, text: piece };
  }
}

export function* cut(random: Random, text: string, longest = 40): Generator<string> {
  for (let at = 0, length = 0; at < text.length; at += length) {
    length = 1 + random.below(longest);
    yield text.slice(at, at + length);
  }
}
