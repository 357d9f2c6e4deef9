export { type ClaudeCodeHooksOptions, claudeCodeHooks } from "./builtins/command/claude-code-hooks.ts";
export { type CommandHookOptions, commandHook } from "./builtins/command/command-hook.ts";
export { type ShellInput, type ShellToolOptions, shellTool } from "./tools/shell/shell-tool.ts";
