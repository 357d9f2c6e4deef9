/** The CLI and a startup module may each have loaded a copy of hookline, and both must see one list. */
const LIST: unique symbol = Symbol.for("hookline.serverFiles");

/** The absolute paths of this process's startup modules and databases, which a sandbox hides. Add, but never remove. */
export function serverFiles(): string[] {
  const shared = globalThis as { [LIST]?: string[] };
  shared[LIST] ??= [];
  return shared[LIST];
}
