import { type AST, RegExpParser, visitRegExpAST } from "@eslint-community/regexpp";
import { ConfigError } from "../../schema/errors.ts";

const LONGEST_LOOKAROUND = 1024;

type Node = AST.Pattern | AST.Alternative | AST.Element;

export function parse(source: string, flags: string): AST.Pattern {
  const modes = { unicode: flags.includes("u"), unicodeSets: flags.includes("v") };
  return new RegExpParser().parsePattern(source, 0, source.length, modes);
}

/** The error names the rule and never quotes the pattern, which may be a secret itself. */
export function refuse(name: string, reason: string): never {
  throw new ConfigError(`redact().${name}: ${reason}`);
}

/** Refuses a pattern whose matches a stream cannot find exactly. */
export function checkPattern(name: string, pattern: AST.Pattern): void {
  const refuseStrings = () =>
    refuse(name, "a class that holds strings is not supported; write the strings as alternatives");
  visitRegExpAST(pattern, {
    onBackreferenceEnter: () =>
      refuse(name, "a backreference cannot be matched exactly in a stream; write out the alternatives"),
    onClassStringDisjunctionEnter: refuseStrings,
    onCharacterSetEnter(node) {
      if (node.kind === "property" && node.strings) refuseStrings();
    },
    onAssertionEnter(node) {
      if (!("alternatives" in node) || reach(node) <= LONGEST_LOOKAROUND) return;
      const size = reach(node) === Infinity ? "an unbounded" : "so long a";
      refuse(name, `${size} ${node.kind} cannot be decided in a stream; keep it to ${LONGEST_LOOKAROUND} characters`);
    },
  });
  if (canBeEmpty(pattern)) refuse(name, "it can match the empty string; make it need at least one character");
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
