import { WRAPPERS } from "./case.ts";
import { TRACES } from "./planted.ts";
import type { Scene } from "./scene.ts";

type Test = (scene: Scene) => unknown;

const wasSent = ({ prompts }: Scene, pattern: RegExp) => prompts.some(({ text }) => pattern.test(text));
const struckAt = ({ moments }: Scene, place: string) => moments.struck && moments.fault?.place.startsWith(place);
const struckBy = ({ moments }: Scene, kind: string) => moments.struck && moments.fault?.kind === kind;
const each = <T extends string>(names: readonly T[], entry: (name: T) => [string, Test]) =>
  Object.fromEntries(names.map(entry));

/** An invariant holds for nothing if no playing comes near breaking it. These are what some playing must have come to. */
export const SITUATIONS: Record<string, Test> = {
  "the password is repeated under mask alone": ({ case: { mask, redact }, wire }) =>
    mask && !redact && wire.some((text) => text.includes(`door ${TRACES.password[0]}`)),
  "the password is repeated under mask, redact": ({ case: { redact, maskFirst }, remembers }) =>
    redact && maskFirst && remembers,
  "the password is repeated under redact, mask": ({ case: { redact, maskFirst }, remembers }) =>
    redact && !maskFirst && remembers,
  "the password is passed to a tool": ({ toolRuns }) => toolRuns.some(({ input }) => input.word),
  ...each(["turn", "edit", "branch", "reference"], (later) => [
    `the password comes back by ${later}`,
    (scene) => scene.remembers && scene.case.later === later,
  ]),
  ...each(["kill", "shutdown", "throw"], (kind) => [
    `the password comes back after ${kind}`,
    (scene) => scene.remembers && struckBy(scene, kind),
  ]),
  "a result is cut under mask": (scene) => scene.case.mask && wasSent(scene, /\[truncated: cut to/),
  "a summary is cut under mask alone": (scene) =>
    scene.case.mask &&
    !scene.case.redact &&
    wasSent(scene, /\/\\n\[truncated: \d+ characters were cut here\]\\n\/?<GITHUB/),
  "a schema is masked": (scene) => wasSent(scene, /"description":"For <EMAIL_/),
  "a stop sequence is masked": (scene) => wasSent(scene, /"Yours, <EMAIL_/),

  ...each(WRAPPERS, (does) => [`aroundModel does ${does}`, ({ wrapped }) => wrapped.includes(does)]),
  "aroundModel fails at a batch": (scene) => struckAt(scene, "aroundModel batch"),
  "aroundModel hangs": (scene) => struckAt(scene, "aroundModel") && struckBy(scene, "hang"),
  "calls are counted across a restart": ({ case: { counter, restart }, approved }) =>
    counter && restart && approved.size > 0,
  "a sub-agent's calls are counted": ({ case: { counter }, prompts }) =>
    counter && prompts.some(({ model }) => model === "helper"),
  "calls are counted on a branch": ({ case: { counter }, branches }) => counter && branches.size > 0,
  "threadState cannot be written": (scene) => struckAt(scene, "store saveThreadStates"),

  ...each(["kill", "shutdown", "outage"], (kind) => [
    `a run is resumed after ${kind}`,
    (scene) => scene.resumed.size > 0 && struckBy(scene, kind),
  ]),
  ...each(["stream", "blocking"], (mode) => [
    `a ${mode} run is resumed`,
    (scene) => scene.resumed.size > 0 && scene.case.mode === mode,
  ]),
  ...each(["mask", "typed", "compaction"], (option) => [
    `a run is resumed with ${option}`,
    (scene) => scene.resumed.size > 0 && scene.case[option],
  ]),
  "a run is resumed that also pauses": ({ resumed, approved }) => resumed.size > 0 && approved.size > 0,
  "a sub-agent is resumed": ({ resumed }) => resumed.size > 1,
  "a block is discarded": ({ wire }) => wire.some((text) => text.includes('"discarded":["')),
  "an idempotent tool runs again": ({ toolRuns }) =>
    new Set(toolRuns.map(({ callId }) => callId)).size < toolRuns.length,
  "a call may or may not have happened": (scene) => scene.resumed.size > 0 && wasSent(scene, /was under way/),
};
