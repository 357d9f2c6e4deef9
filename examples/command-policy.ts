// A command policy with three outcomes: a few commands run at once, a few never run, and a person decides the rest.
//
//   hookline serve --config examples/command-policy.ts

import { defineConfig, demoModel, type Hook } from "hookline";
import { type ShellInput, shellTool } from "hookline/shell";

const HARMLESS = /^(?:pwd|ls|cat|head|tail|wc)(?: +[\w.-][\w./-]*)*$/;
const FORBIDDEN = /\b(?:sudo|rm|mkfs|shutdown)\b/;

// A shell has endless ways to spell a command, so a list of bad ones can only save a person the question.
// What keeps this safe is the default: anything that is not known to be harmless waits for approval.
const policy: Hook = {
  name: "command-policy",
  match: "shell",
  beforeTool(call) {
    const { command } = call.input as ShellInput;
    const forbidden = FORBIDDEN.exec(command);
    if (forbidden) return { block: `${forbidden[0]} is not allowed` };
    if (HARMLESS.test(command.trim()) && !command.includes("..")) return undefined;
    return { ask: "This command is not on the list of harmless ones" };
  },
};

export default defineConfig({
  agents: {
    operator: {
      model: demoModel(),
      instructions: "Answer questions about the files in the workspace. Prefer simple commands, one at a time.",
      tools: { shell: shellTool({ cwd: process.env.WORKSPACE ?? "./work", timeoutMs: 30_000 }) },
    },
  },
  hooks: [policy],
});
