import { type AST, RegExpParser, visitRegExpAST } from "@eslint-community/regexpp";

const LONGEST_LOOKAROUND = 1024;

type Node = AST.Pattern | AST.Alternative | AST.Element;

export function parse(source: string, flags: string): AST.Pattern {
  const modes = { unicode: flags.includes("u"), unicodeSets: flags.includes("v") };
  return new RegExpParser().parsePattern(source, 0, source.length, modes);
}

/** Why a pattern cannot be used. It never quotes the pattern, which may be a secret itself. */
export class Refusal extends Error {}

export function refuse(reason: string): never {
  throw new Refusal(reason);
}

/** Refuses a pattern whose matches a stream cannot find exactly. */
export function checkPattern(pattern: AST.Pattern): void {
  const refuseStrings = () => refuse("a class that holds strings is not supported; write the strings as alternatives");
  visitRegExpAST(pattern, {
    onBackreferenceEnter: () =>
      refuse("a backreference cannot be matched exactly in a stream; write out the alternatives"),
    onClassStringDisjunctionEnter: refuseStrings,
    onCharacterSetEnter(node) {
      if (node.kind === "property" && node.strings) refuseStrings();
    },
    onAssertionEnter(node) {
      if (!("alternatives" in node) || reach(node) <= LONGEST_LOOKAROUND) return;
      const size = reach(node) === Infinity ? "an unbounded" : "so long a";
      refuse(`${size} ${node.kind} cannot be decided in a stream; keep it to ${LONGEST_LOOKAROUND} characters`);
    },
  });
  if (canBeEmpty(pattern)) refuse("it can match the empty string; make it need at least one character");
}

export function findGroups(pattern: AST.Pattern, group: number | string): AST.CapturingGroup[] {
  const all: AST.CapturingGroup[] = [];
  visitRegExpAST(pattern, { onCapturingGroupEnter: (node) => all.push(node) });
  const found = all.filter((node, i) => node.name === group || i + 1 === group);
  if (found.length === 0) refuse(`it has no group ${JSON.stringify(group)}`);
  if (found.some(isInLookaround)) refuse("the group to replace cannot be inside a lookahead or lookbehind");
  return found;
}

function isInLookaround({ parent }: AST.Node): boolean {
  return parent !== null && (parent.type === "Assertion" || isInLookaround(parent));
}

export function canBeEmpty(node: Node): boolean {
  if (node.type === "Assertion") return true;
  if (node.type === "Alternative") return node.elements.every(canBeEmpty);
  if (node.type === "Quantifier") return node.min === 0 || canBeEmpty(node.element);
  return "alternatives" in node && node.alternatives.some(canBeEmpty);
}

/** A bound on how many characters away from its start `node` may read, in either direction. */
export function reach(node: Node): number {
  if (node.type === "Alternative") return node.elements.reduce((sum, element) => sum + reach(element), 0);
  if (node.type === "Quantifier") return node.max * reach(node.element) || 0;
  return "alternatives" in node ? Math.max(...node.alternatives.map(reach)) : 1;
}
