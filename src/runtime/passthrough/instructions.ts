import { countLines, LEADING, type Part } from "../../schema/parts.ts";

// Hooks see the agent's instructions and all of the caller's system messages as one text. A provider must get each message
// back in its place, so this cuts that text up again, whatever the hooks have done to it.

/** The caller's `system` parts with their share of `instructions`, after a part for the agent's `own`, if there are any. */
export function placeInstructions(system: readonly Part[], own: string, instructions: string): Part[] {
  const native = { dialect: "", fields: {}, at: LEADING };
  const parts: Part[] = [{ type: "text", author: "person", text: own, native }, ...system];
  const pieces = piecesOf(parts);
  const given = pieces.map(({ text }) => text).join("\n");
  if (given !== instructions) {
    // With no piece at all, the whole text is the agent's.
    if (pieces.length === 0) pieces.push({ index: 0, text: "", hasBreak: false });
    const { texts, added } = splitIntoPieces(
      instructions,
      given,
      pieces.map(({ text }) => countLines(text)),
    );
    for (const [i, { index, hasBreak }] of pieces.entries()) {
      const text = texts[i] as string;
      parts[index] = { ...parts[index], text: hasBreak ? text.replace(/\n$/, "") : text } as Part;
    }
    // What a hook adds at the end must not move whenever the conversation gains a system message.
    const end = endOfLeading(parts);
    parts[end] = { ...parts[end], text: (parts[end] as { text: string }).text + added } as Part;
  }
  return parts.filter((part, i) => !isEmpty(part) || isEmpty(system[i - 1]));
}

const isEmpty = (part: Part | undefined): boolean => part?.type === "text" && part.text === "";

/** One part's text within the instructions. Pieces are joined by a line break. */
interface Piece {
  index: number;
  text: string;
  /** Another message follows, so `text` has an extra line break, which makes the blank line between the two. */
  hasBreak: boolean;
}

function piecesOf(parts: readonly Part[]): Piece[] {
  const pieces: Piece[] = [];
  let isApart = false;
  for (const [index, part] of parts.entries()) {
    isApart ||= part.native?.message !== undefined || part.native?.isContent === false;
    if (part.type !== "text" || (index === 0 && part.text === "")) continue;
    const last = pieces.at(-1);
    if (last && isApart) Object.assign(last, { text: `${last.text}\n`, hasBreak: true });
    pieces.push({ index, text: part.text, hasBreak: false });
    isApart = false;
  }
  return pieces;
}

/** The index of the last text that comes before the conversation. */
function endOfLeading(parts: readonly Part[]): number {
  let [end, next] = [0, 0];
  for (const [i, { type, native }] of parts.entries()) {
    if (native?.at !== LEADING && native?.at !== next++) break;
    if (type === "text") end = i;
  }
  return end;
}

/**
 * Cuts `text` where `given`, from which it was made, is cut into pieces of these numbers of lines. A mask keeps the number of
 * lines. If another hook has changed it, lines are taken to have been added or removed in one place: the one that leaves the
 * most lines unchanged. `added` is what follows the end of the last piece.
 */
function splitIntoPieces(text: string, given: string, counts: readonly number[]): { texts: string[]; added: string } {
  const [lines, old] = [text.split("\n"), given.split("\n")];
  const more = lines.length - old.length;
  const last = Math.min(lines.length, old.length);
  let [place, score, best] = [0, 0, 0];
  for (let i = 0; i < last; i++) {
    const [fromStart, fromEnd] = [old[i] === lines[i], old[i - Math.min(more, 0)] === lines[i + Math.max(more, 0)]];
    score += Number(fromStart) - Number(fromEnd);
    if (score >= best) [place, best] = [i + 1, score];
  }

  const isAtEnd = more >= 0 && place === old.length;
  let [start, oldEnd] = [0, 0];
  const texts = counts.map((count) => {
    oldEnd += count;
    const end = oldEnd <= place && (isAtEnd || oldEnd < old.length) ? oldEnd : Math.max(place, oldEnd + more);
    const piece = lines.slice(start, end).join("\n");
    start = end;
    return piece;
  });
  if (!isAtEnd) return { texts, added: "" };
  // Words may also have been added to the last line.
  const [oldLine, line] = [old.at(-1) as string, lines[old.length - 1] as string];
  const extra = line.startsWith(oldLine) ? line.slice(oldLine.length) : "";
  const piece = texts.pop() as string;
  return {
    texts: [...texts, piece.slice(0, piece.length - extra.length)],
    added: [extra, ...lines.slice(start)].join("\n"),
  };
}
