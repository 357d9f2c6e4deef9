// The real clients: how each is set up and run, and how a model uses its tools.

import type { Protocol } from "../../test/support/provider.ts";

export const PACKAGES = {
  "@anthropic-ai/claude-code": "2.1.358",
  "@openai/codex": "0.177.3",
  "opencode-ai": "1.19.5",
  "@mariozechner/pi-coding-agent": "0.73.1",
  node: "24.24.0",
};

export const API_KEY = "made-up";

/** A call to a tool. A string is the input of a free-form one. */
export type Call = [name: string, input: object | string];

export interface Client {
  protocol: Protocol;
  /** Its variables, and its files under the home folder, for a server at `origin`. */
  setUp(origin: string): { env: Record<string, string>; files?: Record<string, string> };
  command(prompt: string, resume: boolean): string[];
  read(path: string): Call;
  write(path: string, text: string): Call;
  edit(path: string, oldLine: string, newLine: string): Call;
  /** What `read` puts before each line. */
  gutter?: RegExp;
}

const claude: Client = {
  protocol: "messages",
  setUp: (origin) => ({
    env: {
      ANTHROPIC_BASE_URL: origin,
      ANTHROPIC_API_KEY: API_KEY,
      DISABLE_TELEMETRY: "1",
      DISABLE_AUTOUPDATER: "1",
      DISABLE_ERROR_REPORTING: "1",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    },
  }),
  command: (prompt, resume) => ["claude", "-p", prompt, ...(resume ? ["-c"] : []), "--allowedTools", "Read,Edit,Write"],
  read: (file_path) => ["Read", { file_path }],
  write: (file_path, content) => ["Write", { file_path, content }],
  edit: (file_path, old_string, new_string) => ["Edit", { file_path, old_string, new_string }],
  gutter: /^ *\d+[\t→]/gm,
};

const applyPatch = (...lines: string[]): Call => {
  const patch = ["*** Begin Patch", ...lines, "*** End Patch"].join("\n");
  return ["exec", `text(await tools.apply_patch(${JSON.stringify(patch)}));`];
};

const codex: Client = {
  protocol: "responses",
  setUp: (origin) => ({
    env: { GATEWAY_KEY: API_KEY },
    files: {
      ".codex/config.toml": `model_provider = "gateway"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.gateway]
name = "gateway"
base_url = "${origin}/v1"
env_key = "GATEWAY_KEY"
wire_api = "responses"
`,
    },
  }),
  command: (prompt, resume) => [
    ...["codex", "exec", "--skip-git-repo-check", "-s", "workspace-write"],
    ...(resume ? ["resume", "--last"] : []),
    prompt,
  ],
  read: (path) => ["exec", `text((await tools.exec_command({ cmd: "cat ${path}" })).output);`],
  write: (path, text) => applyPatch(`*** Add File: ${path}`, text.trimEnd().replace(/^/gm, "+")),
  edit: (path, oldLine, newLine) => applyPatch(`*** Update File: ${path}`, "@@", `-${oldLine}`, `+${newLine}`),
};

const opencode: Client = {
  protocol: "messages",
  setUp: (origin) => ({
    env: {
      OPENCODE_DISABLE_AUTOUPDATE: "1",
      OPENCODE_DISABLE_MODELS_FETCH: "1",
      OPENCODE_DISABLE_DEFAULT_PLUGINS: "1",
      OPENCODE_DISABLE_LSP_DOWNLOAD: "1",
      npm_config_offline: "true",
    },
    files: {
      ".config/opencode/opencode.json": JSON.stringify({
        autoupdate: false,
        share: "disabled",
        provider: { anthropic: { options: { baseURL: `${origin}/v1`, apiKey: API_KEY } } },
      }),
    },
  }),
  command: (prompt, resume) => [
    ...["opencode", "run", "-m", "anthropic/claude-sonnet-4-5", "--variant", "high"],
    ...(resume ? ["-c"] : []),
    prompt,
  ],
  read: (filePath) => ["read", { filePath }],
  write: (filePath, content) => ["write", { filePath, content }],
  edit: (filePath, oldString, newString) => ["edit", { filePath, oldString, newString }],
  gutter: /^\d+: /gm,
};

const pi = (protocol: Protocol, api: string): Client => ({
  protocol,
  setUp: (origin) => ({
    env: { PI_OFFLINE: "1", PI_TELEMETRY: "0", PI_SKIP_VERSION_CHECK: "1" },
    files: {
      ".pi/agent/models.json": JSON.stringify({
        providers: {
          gateway: { baseUrl: `${origin}/v1`, api, apiKey: API_KEY, models: [{ id: "gpt-5", reasoning: true }] },
        },
      }),
    },
  }),
  command: (prompt, resume) => [
    "pi",
    "--provider",
    "gateway",
    "--model",
    "gpt-5",
    ...(resume ? ["-c"] : []),
    "-p",
    prompt,
  ],
  read: (path) => ["read", { path }],
  write: (path, content) => ["write", { path, content }],
  edit: (path, oldText, newText) => ["edit", { path, edits: [{ oldText, newText }] }],
});

export const CLIENTS: Record<string, Client> = {
  claude,
  codex,
  opencode,
  "pi-responses": pi("responses", "openai-responses"),
  "pi-chat": pi("chat", "openai-completions"),
};
