export { type ClaudeCodeHooksOptions, claudeCodeHooks } from "./builtins/program/claude-code-hooks.ts";
export { type CommandHookOptions, commandHook } from "./builtins/program/command-hook.ts";
export type { SandboxOptions } from "./tools/shell/sandbox.ts";
export { type ShellInput, type ShellToolOptions, shellTool } from "./tools/shell/shell-tool.ts";
