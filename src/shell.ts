export { type ClaudeCodeHooksOptions, claudeCodeHooks } from "./tools/command-hooks/claude-code-hooks.ts";
export { type CommandHookOptions, commandHook } from "./tools/command-hooks/command-hook.ts";
export { type ShellInput, type ShellToolOptions, shellTool } from "./tools/shell/shell-tool.ts";
