import { existsSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";

/** Users choose a store and do not write one, so its methods are not part of the API. */
const OPAQUE = ["Store"];

const DECLARATION = /^(?:export )?(?:declare )?(?:abstract )?(?:interface|type|class|function|const) (\w+)/;
const LINK = /^(import|export) (?:type )?\{([^}]*)\} from "(\.[^"]+)\.[jt]s";/;

/**
 * The declaration of everything that these entry files export, and of every type of ours that those name in turn.
 * `out` is the folder in which tsc wrote the declarations of src/.
 */
export function publicDeclarations(entries: string[], out: string) {
  const found = new Map<string, string>();
  const visited = new Set<string>();
  function visit(module: string, name: string) {
    if (OPAQUE.includes(name) || visited.has(`${module} ${name}`)) return;
    visited.add(`${module} ${name}`);
    const { declared, linked } = read(module);
    if (linked.has(name)) return visit(...linked.get(name));
    const text = declared.get(name);
    if (!text) return;
    found.set(`${name} ${module}`, text.replace(/import\("\.[^"]+"\)\./g, ""));
    for (const [, path, inner] of text.matchAll(/import\("(\.[^"]+)\.[jt]s"\)\.(\w+)/g))
      visit(join(dirname(module), path), inner);
    // A word before a colon is a field's name.
    for (const [word] of text.matchAll(/(?<![.\w])[A-Za-z_]\w*\b(?!\??[:(])/g)) visit(module, word);
  }

  const modules = new Map();
  function read(module: string) {
    if (modules.has(module)) return modules.get(module);
    const parsed = { declared: new Map(), linked: new Map(), exported: [] };
    const path = join(out, `${module}.d.ts`);
    for (const statement of existsSync(path) ? readFileSync(path, "utf8").split(/\n(?=[a-z])/) : []) {
      const [, name] = DECLARATION.exec(statement) ?? [];
      if (name)
        parsed.declared.set(
          name,
          `${parsed.declared.get(name) ?? ""}${statement.replace(/^(export )?(declare )?/, "").trim()}\n`,
        );
      const [, kind, names = "", from] = LINK.exec(statement) ?? [];
      for (const [, theirs, ours = theirs] of names.matchAll(/(?:type )?(\w+)(?: as (\w+))?/g)) {
        parsed.linked.set(ours, [join(dirname(module), from), theirs]);
        if (kind === "export") parsed.exported.push(ours);
      }
    }
    modules.set(module, parsed);
    return parsed;
  }

  for (const entry of entries) {
    const module = relative("src", entry).replace(/\.ts$/, "");
    for (const name of read(module).exported) visit(module, name);
  }
  return [...found.keys()]
    .sort()
    .map((key) => found.get(key))
    .join("\n");
}
