import { realpathSync, statSync } from "node:fs";
import { isAbsolute, relative, resolve, sep } from "node:path";

export interface Directory {
  /** What the OS is given: the real path, unless that is not `exact`. */
  path: string;
  real: string;
  /** False if the real path is not UTF-8, so that no string spells it. */
  exact: boolean;
}

/** Gives the directory that a call's `cwd` names, or says why it cannot be used. */
export type Workspace = (cwd: string | undefined) => Directory | { refusal: string };

export function workspace(configured: string): Workspace {
  const spelling = resolve(configured);
  // Resolved once and for all, as soon as it exists, so that retargeting a link cannot move the workspace.
  let root = locate(spelling);

  return (cwd = ".") => {
    root ??= locate(spelling);
    if (!root) return { refusal: "The workspace directory does not exist" };
    const directory = locate(resolve(root.path, cwd));
    // One answer for both, which says nothing of what exists outside.
    return directory && contains(root.real, directory.real)
      ? directory
      : { refusal: "cwd must be an existing directory inside the workspace" };
  };
}

function locate(path: string): Directory | undefined {
  try {
    const found = statSync(path, { bigint: true });
    if (!found.isDirectory()) return undefined;
    const real = realpathSync.native(path);
    const exact = statSync(real, { bigint: true, throwIfNoEntry: false })?.ino === found.ino;
    return { path: exact ? real : path, real, exact };
  } catch {
    return undefined;
  }
}

function contains(root: string, path: string): boolean {
  const route = relative(root, path);
  return route.split(sep)[0] !== ".." && !isAbsolute(route);
}
