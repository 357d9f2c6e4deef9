import { Refusal } from "../../schema/errors.ts";
import { isPlain, type Json, setKey } from "../../schema/json.ts";
import { sameInSteps } from "../../util/large-json.ts";
import { formatMistakes, formatPath, MAX_MISTAKES, type Mistake } from "../../util/mistakes.ts";
import { inSlices, isStepDue, mapInSteps, type Steps } from "../../util/pace.ts";
import { parseInput, saveInput } from "../calls/saved-input.ts";
import type { Parsed } from "../loop/reply.ts";
import { resolvePlan } from "../run/plan.ts";
import type { RunCore } from "../run/run.ts";
import type { SavedInput } from "../run/state.ts";
import { BadEdit, childOf, Merge, type Path } from "./merge.ts";

/** A decider's arguments for a call that waits. */
interface Edit {
  tool: string;
  saved: SavedInput;
  /** The input as the approval has it. */
  shown: Json;
  sent: Json;
}

type Parse = (source: Json) => Promise<Parsed<unknown>>;

const UNFIT = "Does not fit the tool";
/** A longer message quotes the arguments, and cannot be cut before the filters have seen it. */
const MAX_MESSAGE_LENGTH = 1000;

/**
 * Gives the input that an edit makes, or nothing if that is the saved one. It refuses an edit that the tool as it is now
 * would not take. `filter` is for what the refusal says, and gives null if the filters fail.
 */
export async function readEdit(
  core: RunCore,
  edit: Edit,
  filter: (text: string) => Promise<string | null>,
): Promise<SavedInput | undefined> {
  if (await inSlices(sameInSteps(edit.shown, edit.sent))) return undefined;
  const tool = resolvePlan(core.agent, core.state.plan).tools.get(edit.tool);
  const merge = new Merge();
  let mistakes: Mistake[];
  try {
    if (!tool) throw new BadEdit([], "The tool is no longer offered");
    const made = await applyEdit(merge, edit, (source) => parseInput(core, tool, source));
    if (!Array.isArray(made)) return (await inSlices(sameInSteps(made.input, edit.saved.input))) ? undefined : made;
    mistakes = made;
  } catch (error) {
    if (!(error instanceof BadEdit)) throw error;
    mistakes = [{ path: formatPath(error.path), message: error.message }];
  }

  const show = async (text: string) =>
    text.length > MAX_MESSAGE_LENGTH ? null : filter(await inSlices(merge.standIns.conceal(text)));
  const fields = [];
  for (const { path, message } of mistakes.slice(0, MAX_MISTAKES)) {
    const field = (await show(path)) ?? "";
    fields.push({
      path: `input${/^(?:$|\[\d+\])/.test(field) ? "" : "."}${field}`,
      message: (await show(message)) ?? UNFIT,
    });
  }
  throw new Refusal("invalid_request", formatMistakes(fields), { fields });
}

async function applyEdit(merge: Merge, { saved, shown, sent }: Edit, parse: Parse): Promise<SavedInput | Mistake[]> {
  // With a `source`, what was shown is what the schema was given. Formats 1 and 2 kept only what it made.
  const given = saved.source ?? saved.given ?? saved.input;
  const reparsed = saved.source === undefined ? await parse(given) : undefined;
  const again = reparsed && "value" in reparsed ? reparsed.value : given;
  const source = await inSlices(merge.run(sent, { given, saved: saved.input, shown, again }));

  const parsed = await parse(source);
  if (!("value" in parsed)) return parsed.mistakes ?? [{ path: "", message: parsed.problem }];
  await inSlices(restoreUnrepeatable(merge, parsed.value));
  await inSlices(requireKept(merge, parsed.value));
  await requireRead(merge, source, parsed.value, parse);
  return inSlices(saveInput(parsed.value, source));
}

const valueAt = (root: unknown, path: Path): unknown => path.reduce(childOf, root);

function restoreUnrepeatable({ unrepeatable }: Merge, input: unknown): Steps<unknown> {
  return mapInSteps(unrepeatable, ({ path, saved }) => {
    const parent = valueAt(input, path.slice(0, -1));
    if (isPlain(parent)) setKey(parent, path.at(-1) as string | number, saved);
  });
}

function* requireKept({ transformed }: Merge, input: unknown): Steps<void> {
  for (const { path, saved } of transformed) {
    if (!(yield* sameInSteps(saved, valueAt(input, path))))
      throw new BadEdit(path, "The tool's schema would change this too, though it was sent back as it was shown");
    if (isStepDue()) yield;
  }
}

/** A schema may drop a key that it does not know, and a misspelt `dryRun` must not be approved as if it were there. */
async function requireRead(merge: Merge, source: Json, input: unknown, parse: Parse): Promise<void> {
  const unseen = await inSlices(changesNotIn(merge, input));
  const [first] = unseen;
  if (!first) return;
  // The schema may have renamed them. It has not read them if it makes the same without them.
  await inSlices(mapInSteps(unseen, ({ parent, key }) => delete parent[key]));
  const without = await parse(source);
  await inSlices(mapInSteps(unseen, ({ parent, key, value }) => setKey(parent, key, value)));
  if (!("value" in without)) return;
  await inSlices(restoreUnrepeatable(merge, without.value));
  const [before, after] = [await inSlices(saveInput(input, null)), await inSlices(saveInput(without.value, null))];
  if (await inSlices(sameInSteps(before, after))) throw new BadEdit(first.path, "The tool does not take this");
}

function* changesNotIn({ changed }: Merge, input: unknown) {
  const unseen = [];
  for (const { path, saved, parent } of changed) {
    const [key, value] = [path.at(-1) as string, valueAt(input, path)];
    // Of a value that the schema has made something else of, such as a Map, nothing can be told.
    const isComparable = isPlain(valueAt(input, path.slice(0, -1)));
    if (isComparable && (value === undefined || (!isPlain(value) && value === saved)))
      unseen.push({ path, parent, key, value: parent[key] });
    if (isStepDue()) yield;
  }
  return unseen;
}
