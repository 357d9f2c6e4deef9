import type { AST } from "@eslint-community/regexpp";
import { parse, reach } from "../syntax.ts";

/**
 * Without `secretGroup`, gitleaks reports the first group that matched. So in each alternative the first group is
 * named `secret`, unless it is plainly a small part of the secret: then the whole match is replaced.
 */
export function nameSecretGroups(pattern: RegExp): { pattern: RegExp; group?: string } {
  const groups = firstGroups(parse(pattern.source, pattern.flags));
  if (!groups || groups.some((group) => isFragment(group))) return { pattern };
  let { source } = pattern;
  for (const { start, raw } of groups.toReversed()) {
    const opening = /^\((?:\?<\w+>)?/.exec(raw)?.[0] ?? "(";
    source = `${source.slice(0, start)}(?<secret>${source.slice(start + opening.length)}`;
  }
  return { pattern: new RegExp(source, pattern.flags), group: "secret" };
}

/** Nothing if some way through `node` passes no group. */
function firstGroups(node: AST.Pattern | AST.Element): AST.CapturingGroup[] | undefined {
  if (node.type === "CapturingGroup") return [node];
  if (node.type !== "Pattern" && node.type !== "Group") return undefined;
  const each = node.alternatives.map(({ elements }) => elements.map(firstGroups).find(Boolean));
  return each.every((groups) => groups !== undefined) ? each.flat() : undefined;
}

/** A group of fixed text, with a long run of characters after it. */
function isFragment(group: AST.CapturingGroup): boolean {
  const isFixed = group.alternatives.every(({ elements }) => elements.every(({ type }) => type === "Character"));
  for (let node: AST.Node = group; isFixed && node.parent; node = node.parent) {
    if (node.parent.type !== "Alternative") continue;
    const { end } = node;
    if (node.parent.elements.some((element) => element.start >= end && reach(element) >= 8)) return true;
  }
  return false;
}
