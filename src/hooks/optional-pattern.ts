const OPTIONAL = new WeakSet<RegExp>();

/** Marks a pattern in a hook's `match` that startup need not warn of if it fits no tool: its maker has seen to that. */
export function optionalPattern(pattern: RegExp): RegExp {
  OPTIONAL.add(pattern);
  return pattern;
}

export function isOptionalPattern(matcher: string | RegExp): boolean {
  return typeof matcher !== "string" && OPTIONAL.has(matcher);
}
