import { type ChildProcess, spawnSync } from "node:child_process";
import { constants } from "node:os";
import { resolve } from "node:path";
import process from "node:process";
import type { Readable } from "node:stream";
import { ConfigError } from "../../schema/errors.ts";
import { serverFiles } from "../../util/server-files.ts";
import { type Execution, type Launched, signalProcess } from "./execute.ts";
import { findHidden, type Grant, type Hidden, mountFlags, realPath, systemGrants } from "./mounts.ts";

export interface SandboxOptions {
  /** More files and directories that commands may read. One inside the workspace becomes read-only. */
  read?: readonly string[];
  /** More that they may read and write. */
  write?: readonly string[];
  /** Gives commands the server's network, with its loopback. The default is none. */
  network?: boolean;
}

/** Gives the execution that runs this one in a sandbox, in which the workspace can be written. */
type Sandbox = (execution: Execution, workspace: Grant) => Execution;

const ISOLATION = [
  ...["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"],
  ...["--die-with-parent", "--new-session", "--as-pid-1"],
];

const PERL = "/usr/bin/perl";

/**
 * The sandbox's first process, with which all others end. Bubblewrap's own, like a shell, reports a death by signal N as
 * exit code 128 + N, and a receipt must tell the two apart. This one writes a byte to descriptor 4 as the command starts,
 * and another if a signal killed it.
 *
 * It reads the command's variables from its input. As bubblewrap's own they would act outside the sandbox, and as
 * arguments every user of the machine could read them.
 */
const INIT = String.raw`
  open my $report, ">&=", 4 or die "$!\n";
  %ENV = map { split /=/, $_, 2 } split /\0/, do { local $/; <STDIN> };
  open STDIN, "<", "/dev/null" or die "$!\n";
  -x $ARGV[0] or die "$ARGV[0]: $!\n";
  my $shell = fork // die "$!\n";
  if (!$shell) { setpgrp; syswrite $report, "s" and exec { $ARGV[0] } @ARGV; die "$ARGV[0]: $!\n" }
  $SIG{TERM} = sub { kill "-TERM", $shell };
  1 until wait == $shell;
  my $signal = $? & 127;
  syswrite $report, "k" if $signal;
  exit($signal ? 128 + $signal : $? >> 8);
`;

const PROBE = String.raw`-x $ARGV[0] or die "the shell $ARGV[0] is not in it. Add its directory to sandbox.read\n"`;
const PROBE_MS = 10_000;

interface SandboxParts {
  /** Bubblewrap's path, or its bare name if it was not found. */
  bwrap: string;
  shell: string;
  /** Undefined if it does not exist yet. */
  workspace: Grant | undefined;
}

/** Throws a `ConfigError` unless a sandbox with these options can be started now. */
export function createSandbox(options: SandboxOptions, { bwrap, shell, workspace }: SandboxParts): Sandbox {
  const { network = false } = options;
  if (process.platform !== "linux") throw unavailable(`it needs Linux, and this is ${process.platform}`);
  if (!bwrap.startsWith("/")) throw unavailable("bwrap is not on the PATH. Install bubblewrap 0.8 or later");
  if (!realPath(PERL)) throw unavailable(`${PERL} is missing. Install perl`);
  const system = systemGrants(network);
  const widened = [...readGrants(options, "read"), ...readGrants(options, "write")];
  const flags = (grants: Grant[], hidden: Hidden) => [
    ...ISOLATION,
    ...(network ? ["--share-net"] : []),
    ...mountFlags(system, grants, hidden),
  ];

  const probing = [...flags([...widened, ...(workspace ? [workspace] : [])], findHidden()), PERL, "-e", PROBE, shell];
  const { status, stderr, error } = spawnSync(bwrap, probing, { env: {}, encoding: "utf8", timeout: PROBE_MS });
  if (status !== 0) throw unavailable(error?.message ?? (stderr.trim() || `${bwrap} exited with code ${status}`));

  // The server's files are looked for again only when it has added one, such as its database. A search before each
  // command would let one command change the next one's mounts.
  let hidden: Hidden = { directories: [], files: [] };
  let knownFiles = -1;

  return ({ file, args, cwd, env, ...execution }, workspace) => {
    if (knownFiles !== serverFiles().length) {
      knownFiles = serverFiles().length;
      const found = findHidden();
      hidden = { ...found, files: [...new Set([...hidden.files, ...found.files])] };
    }
    const grants = [...widened, workspace];
    const moved = grants.find(({ real }) => realPath(real) !== real);
    if (moved) throw new Error(`The sandbox could not be set up: ${moved.named} is gone, or has become a link`);
    const variables = Object.entries(env).map(([name, value]) => `${name}=${value}\0`);
    return {
      ...execution,
      file: bwrap,
      args: [...flags(grants, hidden), "--chdir", cwd, "--info-fd", "3", PERL, "-e", INIT, "--", file, ...args],
      cwd: "/",
      env: {},
      stdin: variables.join(""),
      launcher: { pipes: 2, watch },
    };
  };
}

function unavailable(cause: string): ConfigError {
  return new ConfigError(`shellTool().sandbox: cannot be started: ${cause}`);
}

function readGrants(options: SandboxOptions, access: Grant["access"]): Grant[] {
  return (options[access] ?? []).map((path, i) => {
    const named = resolve(path);
    const real = realPath(named);
    const mistake = (message: string) => new ConfigError(`shellTool().sandbox.${access}[${i}]: ${named} ${message}`);
    if (real === undefined) throw mistake("does not exist");
    if (/^\/proc(\/|$)/.test(real)) throw mistake("would show the server's own process");
    return { named, real, access };
  });
}

/** Follows the command through what bubblewrap and `INIT` report of it. */
function watch(bwrap: ChildProcess): Launched {
  const [info, report] = [bwrap.stdio[3], bwrap.stdio[4]] as Readable[];
  let described = "";
  let reported = 0;
  let isKilled = false;
  info?.on("data", (chunk: Uint8Array) => (described += chunk));
  report?.on("data", (chunk: Uint8Array) => (reported += chunk.length));

  return {
    kill(signal) {
      const init = /"child-pid": (\d+)\D/.exec(described)?.[1];
      // Bubblewrap would die of SIGTERM and take the command with it, before any trap had run.
      const isGentle = signal === "SIGTERM" && reported > 0;
      isKilled ||= !isGentle;
      // Once bubblewrap has passed on an exit code, the id is free for another process.
      if (init && bwrap.exitCode === null) signalProcess(Number(init), isGentle ? signal : "SIGKILL");
      if (!isGentle && bwrap.pid && bwrap.exitCode === null) signalProcess(-bwrap.pid, "SIGKILL");
    },
    exit([code, signal]) {
      if (reported === 0) return undefined;
      // `INIT` cannot report its own death, which bubblewrap passes on as an exit code if it has the time.
      const isSignal = reported > 1 || (isKilled && code === 128 + constants.signals.SIGKILL);
      if (!isSignal || code === null || code <= 128) return [code, signal];
      const name = Object.entries(constants.signals).find(([, number]) => number === code - 128)?.[0];
      return [null, name ?? `signal ${code - 128}`];
    },
  };
}
