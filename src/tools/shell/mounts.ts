import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import process from "node:process";
import { serverFiles } from "../../util/server-files.ts";

/** A path that a command may use. It is mounted at `real`, and `named` leads there. */
export interface Grant {
  named: string;
  real: string;
  access: "read" | "write";
}

/** What a path is inside the sandbox. An `empty` directory and a `covered` file hide what the machine has there. */
type Mount = Grant["access"] | "tmp" | "dev" | "proc" | "empty" | "covered";
type Mounts = Map<string, Mount>;

const FLAGS: Record<Mount, (path: string) => string[]> = {
  read: (path) => ["--ro-bind", path, path],
  write: (path) => ["--bind", path, path],
  tmp: (path) => ["--tmpfs", path],
  dev: (path) => ["--dev", path],
  proc: (path) => ["--proc", path],
  empty: (path) => ["--tmpfs", path],
  // A bind mount allows no devices, so opening this one fails.
  covered: (path) => ["--ro-bind", "/dev/null", path],
};

const FOR_PROGRAMS = [
  ...["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"],
  ...["alternatives", "ld.so.cache", "localtime", "hosts"].map((name) => `/etc/${name}`),
];
const FOR_NETWORK = [
  ...["resolv.conf", "nsswitch.conf", "ssl/certs", "ssl/cert.pem", "ca-certificates"],
  ...["pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust"],
].map((name) => `/etc/${name}`);

/** What programs need of the machine, as far as it has it. */
export function systemGrants(network: boolean): Grant[] {
  return [...FOR_PROGRAMS, ...(network ? FOR_NETWORK : [])].flatMap((named): Grant[] => {
    const real = realPath(named);
    return real === undefined ? [] : [{ named, real, access: "read" }];
  });
}

export function realPath(path: string): string | undefined {
  try {
    return realpathSync.native(path);
  } catch {
    return undefined;
  }
}

/** The real paths of what belongs to the server. */
export interface Hidden {
  directories: string[];
  files: string[];
}

const ENV_FILE = /^\.env|\.env$/;

/** A server that lies directly in one of these shares it with the machine's programs. */
const SYSTEM_DIRECTORY = /^(?:\/usr(?:\/local)?)?(?:\/(?:s?bin|lib\w*|share|include))?$/;

/** The server's directories, and in them its modules, its databases with the files beside them, and its `.env` files. */
export function findHidden(): Hidden {
  // In an app that embeds hookline, the script that was started is the startup module.
  const script = process.argv[1] && realPath(process.argv[1]);
  const named = script && !script.includes("/node_modules/") ? [...serverFiles(), script] : serverFiles();
  const own = named.filter(existsSync).flatMap((path) => [path, realPath(path) ?? path]);
  const homes = [process.cwd(), resolve(".hookline"), ...own.map((path) => dirname(path))];
  const directories = [...new Set(homes.flatMap((path) => realPath(path) ?? []))];
  const names = own.map((path) => basename(path));
  const isOwn = (name: string) =>
    ENV_FILE.test(name) ||
    names.some((one) => name === one || name.startsWith(`${one}.`) || name.startsWith(`${one}-`));
  const files = directories
    .flatMap((directory) =>
      namesIn(directory).flatMap((name) => (isOwn(name) && realPath(join(directory, name))) || []),
    )
    .concat(own.flatMap((path) => realPath(path) ?? []))
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isDirectory() === false);
  return { directories: directories.filter((path) => !SYSTEM_DIRECTORY.test(path)), files };
}

function namesIn(directory: string): string[] {
  try {
    return readdirSync(directory);
  } catch {
    return [];
  }
}

/** Bubblewrap's flags for a file system that has the grants, less what is hidden. A path that a grant names is never hidden. */
export function mountFlags(system: readonly Grant[], grants: readonly Grant[], hidden: Hidden): string[] {
  const mounts: Mounts = new Map([
    ["/tmp", "tmp"],
    ["/dev", "dev"],
    ["/proc", "proc"],
  ]);
  for (const { real } of system) if (!isShown(mounts, real)) mounts.set(real, "read");
  for (const { real, access } of grants) mounts.set(real, access);

  const hide = (path: string, mount: Mount) => {
    if (!mounts.has(path) && isShown(mounts, path) && existsSync(path)) mounts.set(path, mount);
  };
  for (const path of outermostFirst(hidden.directories)) hide(path, "empty");
  for (const path of hidden.files) hide(path, "covered");

  for (const path of [...mounts.keys()]) {
    const { mount, between } = enclosing(mounts, path);
    // A mount point cannot be renamed. Otherwise one command could move a hidden file for the next to read.
    if (mount === "write") for (const directory of between) mounts.set(directory, "write");
    // A write beside a workspace in /tmp should fail, as it would anywhere else, and not be lost.
    if (mount === "tmp" && between[0]) mounts.set(between[0], "empty");
  }

  const links = new Map(
    [...system, ...grants].flatMap(({ named, real }) =>
      named === real || isShown(mounts, named) ? [] : [[named, real]],
    ),
  );
  const paths = outermostFirst(mounts.keys());
  // Root could write to /proc/sys.
  const readOnly = paths.filter((path) => mounts.get(path) === "empty" || mounts.get(path) === "proc");
  return [
    ...paths.flatMap((path) => FLAGS[mounts.get(path) as Mount](path)),
    ...[...links].flatMap(([named, real]) => (enclosing(links, named).mount ? [] : ["--symlink", real, named])),
    ...[...readOnly, ...(mounts.has("/") ? [] : ["/"])].flatMap((path) => ["--remount-ro", path]),
  ];
}

function outermostFirst(paths: Iterable<string>): string[] {
  return [...paths].sort((a, b) => a.length - b.length);
}

/** The nearest mount above a path, and the directories between the two, outermost first. */
function enclosing<T>(mounts: ReadonlyMap<string, T>, path: string): { mount: T | undefined; between: string[] } {
  const between: string[] = [];
  for (let at = path; at !== "/"; between.unshift(at)) {
    at = dirname(at);
    if (mounts.has(at)) return { mount: mounts.get(at), between };
  }
  return { mount: undefined, between };
}

/** Whether the mounts so far show the machine's own file at this path. */
function isShown(mounts: Mounts, path: string): boolean {
  const mount = mounts.get(path) ?? enclosing(mounts, path).mount;
  return mount === "read" || mount === "write";
}
