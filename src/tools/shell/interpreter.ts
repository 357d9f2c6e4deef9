import { accessSync, closeSync, constants, openSync, readSync, realpathSync } from "node:fs";
import { basename, delimiter, resolve } from "node:path";
import process from "node:process";

/** The program that is given a command. */
export interface Interpreter {
  file: string;
  args(command: string): string[];
  /** Whether it is a POSIX shell itself. Of anything else we cannot say what it ran, or where. */
  posix: boolean;
}

const POSIX_SHELL = /^(?:sh|ash|bash|dash|ksh|ksh93|mksh|oksh|yash|zsh)(?:-[\d.]+)?$/;

/** Two pipes lose the order of what was written to them, so the shell joins them and then starts afresh. */
const JOIN_PIPES = 'exec "$0" -c "$1" 2>&1';

export function interpreter(shell: string | string[], path: string, combineOutput: boolean): Interpreter {
  const [name = "", ...flags] = typeof shell === "string" ? [shell, "-c"] : shell;
  const file = findProgram(name, path);
  const posix = process.platform !== "win32" && flags.join(" ") === "-c" && isPosixShell(file);
  const leading = posix && combineOutput ? ["-c", JOIN_PIPES, file] : flags;
  return { file, posix, args: (command) => [...leading, command] };
}

/** Looked up once, so that the file which was examined is the one that runs. */
function findProgram(name: string, path: string): string {
  if (name.includes("/")) return resolve(name);
  const candidates = path.split(delimiter).map((directory) => resolve(directory, name));
  return candidates.find(isExecutable) ?? name;
}

function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** A name is not enough: a wrapper is often a script called `bash`, or a link of that name to something else. */
function isPosixShell(file: string): boolean {
  try {
    const target = basename(realpathSync(file));
    return POSIX_SHELL.test(target === "busybox" ? basename(file) : target) && isBinary(file);
  } catch {
    return false;
  }
}

/** ELF, and Mach-O for one architecture or several. */
const MAGIC_NUMBERS = [0x7f454c46, 0xcffaedfe, 0xcafebabe];

function isBinary(file: string): boolean {
  const start = new DataView(new ArrayBuffer(4));
  const descriptor = openSync(file, "r");
  try {
    readSync(descriptor, new Uint8Array(start.buffer));
    return MAGIC_NUMBERS.includes(start.getUint32(0));
  } finally {
    closeSync(descriptor);
  }
}
