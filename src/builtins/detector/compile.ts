import { type AST, RegExpParser, visitRegExpAST } from "@eslint-community/regexpp";
import {
  ACCEPT,
  characterClass,
  exactly,
  FAIL,
  fork,
  type Lead,
  literal,
  look,
  mark,
  type Rule,
  read,
  type State,
  terminal,
} from "./automaton.ts";

const MAX_STATES = 200_000;

/** `^`, `$`, `\b` and `\B`, written as lookarounds. */
const ASSERTIONS = {
  start: String.raw`(?<![\s\S])`,
  end: String.raw`(?![\s\S])`,
  lineStart: String.raw`(?<![^\n\r\u2028\u2029])`,
  lineEnd: String.raw`(?![^\n\r\u2028\u2029])`,
  boundary: String.raw`(?<=\w)(?!\w)|(?<!\w)(?=\w)`,
  notBoundary: String.raw`(?<=\w)(?=\w)|(?<!\w)(?!\w)`,
};

interface Scope {
  readonly flags: string;
  /** Inside a lookbehind, which is read from right to left. */
  readonly behind: boolean;
  /** The groups to replace: several only where they share a name. */
  readonly groups: readonly AST.CapturingGroup[];
  readonly rule: { states: number; reach: number };
}

/**
 * Where to go after a part of a pattern. JavaScript rejects an optional turn of a repeat that read nothing, so there
 * are two ways on: one if the turn is still empty, and one if it has read something.
 */
interface Next {
  readonly empty: State;
  readonly read: State;
}

function always(state: State): Next {
  return { empty: state, read: state };
}

export function compileValue(name: string, value: string): Rule {
  let entry = ACCEPT;
  for (let i = value.length - 1; i >= 0; i--) entry = read(exactly(value.charCodeAt(i), false), entry);
  return { name, entry, memory: 0 };
}

interface Conditions extends Pick<Rule, "lead" | "overlap" | "verify" | "keep"> {
  readonly group?: number | string;
}

/** A rule with `verify` must be of bounded length, since its whole match is remembered. */
export function compilePattern(name: string, regexp: RegExp, { group, ...conditions }: Conditions = {}): Rule {
  const pattern = parse(regexp.source, regexp.flags);
  checkPattern(pattern);
  const groups = group ? findGroups(pattern, group) : [];
  const { entry, memory } = compile(pattern, regexp.flags, ACCEPT, groups, conditions.verify ? reach(pattern) : 0);
  return { name, entry, memory, grouped: groups.length > 0, ...conditions };
}

export function compileLead({ source, flags }: RegExp): Lead {
  const end = terminal("accept");
  return { ...compile(parse(source, flags), flags, end, [], 0), end };
}

function compile(pattern: AST.Pattern, flags: string, end: State, groups: Scope["groups"], least: number) {
  const rule = { states: 0, reach: least };
  const entry = choice(pattern, always(end), { flags: flags.replace(/[dgy]/g, ""), behind: false, groups, rule });
  return { entry, memory: /[uv]/.test(flags) ? 2 * rule.reach : rule.reach };
}

function choice({ alternatives }: { alternatives: AST.Alternative[] }, next: Next, scope: Scope): State {
  return alternatives
    .map(({ elements }) => {
      const lastFirst = scope.behind ? elements : elements.toReversed();
      return lastFirst.reduce((rest, node) => prepend(node, rest, scope), next).empty;
    })
    .reduceRight((second, first) => fork(first, second));
}

function prepend(node: AST.Element, next: Next, scope: Scope): Next {
  const state = element(node, always(next.read), scope);
  return next.empty !== next.read && canBeEmpty(node)
    ? { empty: element(node, next, scope), read: state }
    : always(state);
}

function element(node: AST.Element, next: Next, scope: Scope): State {
  if (++scope.rule.states > MAX_STATES) refuse("its counted repeats are too large; use + or {n,}");
  switch (node.type) {
    case "Character":
      return read(literal(node.value, scope.flags), next.read);
    case "Group":
      return choice(node, next, node.modifiers ? modify(scope, node.modifiers) : scope);
    case "CapturingGroup":
      return scope.groups.includes(node) ? marked(node, next, scope) : choice(node, next, scope);
    case "Quantifier":
      return repeat(node, next, scope);
    case "Assertion":
      return assertion(node, next, scope);
    default:
      return read(characterClass(node.raw, scope.flags), next.read);
  }
}

function marked(node: AST.CapturingGroup, next: Next, scope: Scope): State {
  const read = mark("close", next.read);
  return mark(
    "open",
    choice(node, { read, empty: next.empty === next.read ? read : mark("close", next.empty) }, scope),
  );
}

function modify(scope: Scope, { add, remove }: AST.Modifiers): Scope {
  const flags = [...new Set(scope.flags + add.raw)].filter((flag) => !remove?.raw.includes(flag));
  return { ...scope, flags: flags.join("") };
}

function repeat({ element: node, min, max, greedy }: AST.Quantifier, next: Next, scope: Scope): State {
  const either = (turn: State, exit: State) => (greedy ? fork(turn, exit) : fork(exit, turn));
  const optional = (then: State): Next => {
    const turn = element(node, { empty: FAIL, read: then }, scope);
    const state = either(turn, next.read);
    return { empty: next.empty === next.read ? state : either(turn, next.empty), read: state };
  };
  let rest = next;
  if (max === Infinity) {
    const loop = fork(FAIL, FAIL);
    rest = optional(loop);
    loop.first = rest.read;
  } else {
    for (let i = min; i < max; i++) rest = optional(rest.read);
  }
  const isRun = max === Infinity && node.type.startsWith("Character");
  const shared = { visited: 0, remaining: 0 };
  for (let i = 0; i < min; i++) {
    rest = prepend(node, rest, scope);
    if (isRun && rest.read.kind === "read") {
      rest.read.repeat = shared;
      rest.read.remaining = i;
    }
  }
  return rest.empty;
}

function assertion(node: AST.Assertion, next: Next, scope: Scope): State {
  const lines = scope.flags.includes("m");
  const as = (source: string) => choice(parse(source, ""), next, scope);
  switch (node.kind) {
    case "start":
      return as(lines ? ASSERTIONS.lineStart : ASSERTIONS.start);
    case "end":
      return as(lines ? ASSERTIONS.lineEnd : ASSERTIONS.end);
    case "word":
      return as(node.negate ? ASSERTIONS.notBoundary : ASSERTIONS.boundary);
    default: {
      const behind = node.kind === "lookbehind";
      const entry = choice(node, always(ACCEPT), { ...scope, behind });
      scope.rule.reach = Math.max(scope.rule.reach, reach(node));
      return look({ entry, behind, negate: node.negate }, next.empty);
    }
  }
}

const MAX_LOOKAROUND_LENGTH = 1024;

type Node = AST.Pattern | AST.Alternative | AST.Element;

export function parse(source: string, flags: string): AST.Pattern {
  const modes = { unicode: flags.includes("u"), unicodeSets: flags.includes("v") };
  return new RegExpParser().parsePattern(source, 0, source.length, modes);
}

/** Why a pattern cannot be used. It never quotes the pattern, which may be a secret itself. */
export class PatternError extends Error {}

export function refuse(reason: string): never {
  throw new PatternError(reason);
}

/** Refuses a pattern whose matches a stream cannot find exactly. */
function checkPattern(pattern: AST.Pattern): void {
  const refuseStrings = () => refuse("a class that holds strings is not supported; write the strings as alternatives");
  visitRegExpAST(pattern, {
    onBackreferenceEnter: () =>
      refuse("a backreference cannot be matched exactly in a stream; write out the alternatives"),
    onClassStringDisjunctionEnter: refuseStrings,
    onCharacterSetEnter(node) {
      if (node.kind === "property" && node.strings) refuseStrings();
    },
    onAssertionEnter(node) {
      if (!("alternatives" in node) || reach(node) <= MAX_LOOKAROUND_LENGTH) return;
      const size = reach(node) === Infinity ? "an unbounded" : "so long a";
      refuse(`${size} ${node.kind} cannot be decided in a stream; keep it to ${MAX_LOOKAROUND_LENGTH} characters`);
    },
  });
  if (canBeEmpty(pattern)) refuse("it can match the empty string; make it need at least one character");
}

function findGroups(pattern: AST.Pattern, group: number | string): AST.CapturingGroup[] {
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

function canBeEmpty(node: Node): boolean {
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
