// Whether a shell command may match the argument of an `if` rule, such as `git push *`. No parser could say for sure,
// so in doubt it does: running a guard for nothing is cheaper than skipping it. The work is linear in the command.

/** Programs that run a command which their arguments name. Their flags differ, so it may begin at any later word. */
const WRAPPERS = new Set(
  `time timeout gtimeout nice ionice chrt taskset numactl nohup stdbuf unbuffer setsid caffeinate chronic ifne
  env command builtin exec eval trap coproc noglob nocorrect source . alias
  sudo doas su runuser pkexec run0 sg gosu su-exec setpriv fakeroot chroot unshare nsenter prlimit setarch
  firejail bwrap sandbox-exec systemd-run systemd-inhibit xvfb-run dbus-run-session proxychains proxychains4 torsocks
  xargs parallel find watch entr flock script screen tmux ssh sshpass at batch strace ltrace valgrind perf hyperfine
  sh bash dash zsh ksh ash fish csh tcsh pwsh busybox npx bunx pnpx uvx direnv dotenv cross-env`.split(/\s+/),
);
/** The same for a subcommand, as in `bundle exec` and `uv run`. */
const RUNS_A_COMMAND = /^(?:(?:uv|poetry|pipenv|pdm|conda|pixi|docker|podman) run|\S+ exec)$/;

/** What the shell lets come before a command's name, and which takes no argument. */
const KEYWORD = /^(?:[!{]|if|then|elif|else|while|until|do)$/;
const ASSIGNMENT = /^\w+(?:\[[^\]]*\])?\+?=/;
const REDIRECTION = /^\d*[<>]/;

/** Without any of these, the line's words and parts are exactly what they seem. */
const INTRICATE = /["'\\`(){<>]|(?<!\|)\|(?!\|)/;

/** Linux passes no longer argument to `sh -c`. A longer line is only searched for the rule's first word. */
const MAX_READ_LENGTH = 128 * 1024;

/** Makes the test of a command line for one rule. */
export function commandRule(rule: string): (line: string) => boolean {
  const pattern = rule.replace(/:\*$/, " *");
  const letters = /^\w*/.exec(pattern)?.[0] ?? "";
  const mayName = new RegExp(`\\$|${[...letters].join("[\"'\\\\\\n]*")}`);
  // A rule such as `curl * | sh` has what no part keeps, so only the whole line can match it.
  const spansParts = partsOf(pattern)[0] !== pattern;

  return (line) => {
    if (glob(pattern, line)) return true;
    if (!mayName.test(line)) return false;
    if (line.length > MAX_READ_LENGTH) return true;
    const isIntricate = INTRICATE.test(line);
    // A backslash joins two lines, unless it is itself escaped or in a comment. So the line is read both ways.
    const parts = new Set([line, line.replaceAll("\\\n", "")].flatMap(partsOf));
    if (spansParts) parts.add(line);
    const commands = Array.from(parts, (part) => readCommand(part, isIntricate));
    // Quotes, substitutions and pipes can carry a wrapper's command into another part, as in `echo ls | sh`.
    const isAllWrapped = isIntricate && commands.some(({ isWrapped }) => isWrapped);
    return commands.some(({ part, text, isWrapped }) => {
      if (glob(pattern, part)) return true;
      if (isWrapped || isAllWrapped) return /(?:^| )\$/.test(text) || matchesAnywhere(pattern, text);
      return text.startsWith("$") || [text, withoutFolder(text)].some((command) => matches(pattern, command));
    });
  };
}

const partsOf = (line: string): string[] => line.replace(/["'\\]/g, "").split(/[;&|()`\n]/);

/** One part of a line, as `text` from its command's name on. If it `isWrapped`, the real command may begin later. */
function readCommand(part: string, isIntricate: boolean): { part: string; text: string; isWrapped: boolean } {
  const words = part.trim().split(/\s+/);
  const start = words.findIndex((word) => !KEYWORD.test(word) && !ASSIGNMENT.test(word));
  const command = start < 0 ? [] : words.slice(start);
  const name = withoutFolder(command[0] ?? "");
  // A quoted value may have had spaces in it.
  const hasValue = isIntricate && words.some((word, i) => (start < 0 || i < start) && ASSIGNMENT.test(word));
  const isWrapped =
    hasValue ||
    WRAPPERS.has(name) ||
    REDIRECTION.test(command[0] ?? "") ||
    RUNS_A_COMMAND.test(`${name} ${command[1]}`);
  return { part, text: command.join(" "), isWrapped };
}

function withoutFolder(command: string): string {
  const [name = ""] = command.split(" ", 1);
  return command.slice(name.lastIndexOf("/") + 1);
}

/** `git push *` also matches a bare `git push`. */
function matches(pattern: string, command: string): boolean {
  return glob(pattern, command) || glob(pattern, `${command} `);
}

/** What a command's name may follow: a space, a folder, `--command=`, a redirection, or a flag such as `-S`. */
const BEFORE_NAME = /(?:^|[ /=<>]| -\w)$/;

/** Only one start is tried. With a `*`, the first leaves it the most to match. Without one, the match ends the text. */
function matchesAnywhere(pattern: string, text: string): boolean {
  const [head = ""] = pattern.split("*", 1);
  const padded = `${text} `;
  const from = head === pattern ? text.length - head.length : 0;
  for (let at = padded.indexOf(head, from); at >= 0; at = padded.indexOf(head, at + 1)) {
    if (BEFORE_NAME.test(text.slice(Math.max(0, at - 3), at))) return matches(pattern, text.slice(at));
  }
  return false;
}

/** `*` stands for any text. A regular expression would take polynomial time on a command of the model's choosing. */
export function glob(pattern: string, text: string): boolean {
  const [first = "", ...rest] = pattern.split("*");
  const last = rest.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let at = first.length;
  for (const piece of rest) {
    const found = text.indexOf(piece, at);
    if (found < 0) return false;
    at = found + piece.length;
  }
  return text.slice(at).endsWith(last);
}
