// Draws a request in each protocol, from all that its provider takes and more that it may take one day.

import type { Json, Protocol } from "../../support/provider.ts";
import type { Drawing } from "./wire-json.ts";

const PNG = "iVBORw0KGgoAAAANSUhEUg==";
const PDF = "JVBERi0xLjQK";
const LINK = "https://example.com/a.png";
const cache_control = { type: "ephemeral", ttl: "1h" };

const schema = ({ text }: Drawing) => ({ type: "object", properties: { z: { description: text() }, a: {} } });
const someOf = ({ chance, shuffled }: Drawing, all: Json[]) => shuffled(all).filter(() => chance(0.5));
const textOr = ({ chance, list, text }: Drawing, block: () => Json) => (chance(0.4) ? text() : list(3, block));
const newBlock = ({ object, text, value }: Drawing) =>
  object({ type: "new_block" }, { text: text(), content: value() });

/** Draws each turn of a history from `turns`, which give one or more entries. */
const history = ({ list, oneOf }: Drawing, ...turns: (() => Json)[]) => list(6, () => oneOf(...turns), 1).flat();

function messages(d: Drawing): Json {
  const { object, text, list, oneOf, pick, id } = d;
  const block = (fields: Json, optional = {}) => object(fields, { cache_control, ...optional });
  const said = () => block({ type: "text", text: text() }, { citations: [object({ cited_text: text() })] });
  const document = (source: Json) =>
    block(
      { type: "document", source: object(source) },
      { title: text(), context: text(), citations: { enabled: true } },
    );
  const given = () =>
    oneOf(
      said,
      said,
      said,
      () => block({ type: "image", source: object({ type: "base64", media_type: "image/png", data: PNG }) }),
      () =>
        block({
          type: "image",
          source: pick([
            { type: "url", url: LINK },
            { type: "file", file_id: "file_1" },
          ]),
        }),
      () => document({ type: "base64", media_type: "application/pdf", data: PDF }),
      () => document({ type: "text", media_type: "text/plain", data: d.words() }),
      () => document({ type: "content", content: textOr(d, said) }),
      () => block({ type: "search_result", source: text(), title: text(), content: list(2, said) }),
      () => block({ type: "tool_reference", tool_name: "find" }),
      () => newBlock(d),
    );
  const replied = () =>
    oneOf(
      said,
      said,
      () => ({ type: "thinking", thinking: d.plain(), signature: d.opaque() }),
      () => object({ type: "redacted_thinking", data: d.opaque() }),
      () => block({ type: "server_tool_use", id: id("srvtoolu"), name: "web_search", input: d.data() }),
      () => block({ type: "web_search_tool_result", content: [{ title: text(), encrypted_content: d.opaque() }] }),
      () => newBlock(d),
    );
  const message = (role: string, content: Json) => object({ role, content });
  function exchange(): Json[] {
    const calls = list(3, () => block({ type: "tool_use", id: id("toolu"), name: "find", input: d.data() }), 1);
    const results = d.shuffled(calls).map((call) => {
      const content = d.chance(0.9) && { content: textOr(d, given) };
      return block({ type: "tool_result", tool_use_id: call.id, ...content }, { is_error: d.chance(0.5) });
    });
    const reply = d.shuffled([...calls, ...list(2, replied)]);
    return [message("assistant", reply), message("user", [...results, ...list(2, given)])];
  }
  const format = object({ type: "json_schema", schema: schema(d) });
  const tools = [
    block({ name: "find", input_schema: schema(d) }, { description: text(), strict: d.chance(0.5), type: "custom" }),
    block({ type: "bash_20250124", name: "bash" }),
    block({ type: "web_search_20250305", name: "web_search" }, { max_uses: 3 }),
    block({ type: "new_tool_20300101", name: "novel" }),
  ];
  const turns = history(
    d,
    () => message("user", textOr(d, given)),
    () => message("assistant", textOr(d, replied)),
    () => message("system", textOr(d, said)),
    exchange,
  );
  return object(
    { model: "m", max_tokens: 4096, messages: turns, ...(d.chance(0.6) && { system: textOr(d, said) }) },
    {
      tools: someOf(d, tools),
      tool_choice: object({ type: pick(["auto", "none"]) }, { disable_parallel_tool_use: true }),
      thinking: object(pick([{ type: "adaptive" }, { type: "disabled" }, { type: "enabled", budget_tokens: 2000 }])),
      ...(d.chance(0.7) ? { output_config: object({}, { effort: "high", format }) } : { output_format: format }),
      temperature: pick([0, 1, null]),
      stop_sequences: list(2, d.words),
      metadata: object({ user_id: text() }),
      context_management: { edits: [object({ type: "clear_thinking_20251015", keep: "all" })] },
      cache_control,
      instructions: text(),
    },
  );
}

function chat(d: Drawing): Json {
  const { object, text, list, oneOf, pick, id } = d;
  const said = () => object({ type: "text", text: text() }, { cache_control });
  const file = (fields: Json) => object({ type: "file", file: object(fields, { filename: text() }) });
  const image = (url: string) => object({ type: "image_url", image_url: object({ url }, { detail: "low" }) });
  const given = () =>
    oneOf(
      said,
      said,
      said,
      () => image(pick([`data:image/png;base64,${PNG}`, LINK])),
      () => file({ file_data: pick([`data:application/pdf;base64,${PDF}`, PDF, LINK]) }),
      () => file({ file_id: "file_1" }),
      () => object({ type: "input_audio", input_audio: { data: "UklGRg==", format: "wav" } }),
      () => newBlock(d),
    );
  const message = (role: string, content: Json) => object({ role, content }, { name: text() });
  function reply(fields: Json = {}): Json {
    const part = () => oneOf(said, () => object({ type: "refusal", refusal: text() }));
    const content = d.chance(0.9) && { content: d.chance(0.2) ? null : textOr(d, part) };
    const reasoning_details = [object({ type: "reasoning.encrypted", data: d.opaque() })];
    const optional = { refusal: pick([null, text()]), reasoning_content: text(), reasoning_details, annotations: [] };
    return object({ role: "assistant", ...content, ...fields }, optional);
  }
  function exchange(): Json[] {
    const call = () =>
      d.chance(0.8)
        ? {
            type: "function",
            function: object({ name: "find", arguments: oneOf(d.json, d.json, text, () => '"a string"') }),
          }
        : { type: "custom", custom: object({ name: "exec", input: text() }) };
    const extra_content = { google: { thought_signature: d.opaque() } };
    const calls = list(3, () => object({ id: id("call"), ...call() }, { extra_content }), 1);
    const result = (call: Json) => object({ role: "tool", tool_call_id: call.id, content: textOr(d, said) });
    return [reply({ tool_calls: calls }), ...d.shuffled(calls).map(result)];
  }
  const find = object({ name: "find" }, { description: text(), parameters: schema(d), strict: d.chance(0.5) });
  const json_schema = object({ name: "answer" }, { schema: schema(d), description: text(), strict: true });
  const tools = [
    object({ type: "function", function: find }),
    object({ type: "custom", custom: object({ name: "exec" }, { format: { type: "text" } }) }),
    object({ type: "new_tool" }),
  ];
  const turns = history(
    d,
    () => message("user", textOr(d, given)),
    () => message(pick(["system", "developer"]), textOr(d, said)),
    reply,
    exchange,
  );
  return object(
    { model: "m", messages: turns },
    {
      tools: someOf(d, tools),
      tool_choice: pick(["auto", "none", null]),
      parallel_tool_calls: d.chance(0.5),
      response_format: object(pick([{ type: "text" }, { type: "json_object" }, { type: "json_schema", json_schema }])),
      max_tokens: 100,
      max_completion_tokens: pick([200, null]),
      stop: d.chance(0.5) ? d.words() : list(2, d.words),
      seed: 4111111111,
      n: 1,
      reasoning_effort: "low",
      prediction: { type: "content", content: text() },
      metadata: d.data(0),
      user: text(),
      prompt_cache_key: text(),
      web_search_options: object({}),
      system: text(),
      input: d.value(),
    },
  );
}

function responses(d: Drawing): Json {
  const { object, text, list, oneOf, pick, id } = d;
  const said = () => object({ type: "input_text", text: text() }, { prompt_cache_breakpoint: { mode: "explicit" } });
  const file = (fields: Json) => object({ type: "input_file", ...fields }, { filename: text() });
  const given = () =>
    oneOf(
      said,
      said,
      said,
      () => object({ type: "input_image", image_url: pick([`data:image/png;base64,${PNG}`, LINK]) }, { detail: "low" }),
      () => file(pick([{ file_data: `data:application/pdf;base64,${PDF}` }, { file_id: "f_1" }, { file_url: LINK }])),
      () => newBlock(d),
    );
  const replied = () =>
    oneOf(
      () => object({ type: "output_text", text: text() }, { annotations: [object({ title: text() })] }),
      () => object({ type: "refusal", refusal: text() }),
    );
  const message = (role: string, content: Json, optional = {}) =>
    object({ role, content }, { type: "message", ...optional });
  const reply = () =>
    oneOf(
      () => message("assistant", textOr(d, replied), { id: id("msg"), phase: "commentary", status: "completed" }),
      () => {
        const summary = list(2, () => ({ type: "summary_text", text: text() }));
        return object({ type: "reasoning", summary }, { id: id("rs"), encrypted_content: d.opaque(), content: null });
      },
      () => object({ type: "web_search_call", id: id("ws"), action: { type: "search", query: text() } }),
      () => object({ type: "mcp_call", id: id("mcp"), name: "ask", arguments: d.json(), output: text() }),
      () => object({ type: "compaction", encrypted_content: d.opaque() }),
      () => object({ type: "new_item" }, { content: d.value(), role: pick(["user", "developer"]) }),
    );
  function pair(): Json[] {
    const [type, call, result] = oneOf(
      () => ["function_call", { name: "find", arguments: oneOf(d.json, d.json, text) }, { output: textOr(d, given) }],
      () => ["custom_tool_call", { name: "exec", input: text() }, { output: textOr(d, given) }],
      () => ["shell_call", { action: { commands: [text()] } }, { output: [{ stdout: text(), stderr: text() }] }],
      () => ["apply_patch_call", { operation: { type: "create_file", diff: text() } }, { status: "completed" }],
      () => ["computer_call", { action: { type: "click" } }, { output: { type: "computer_screenshot", file_id: "f" } }],
    );
    const call_id = id("call");
    return [
      object({ type, call_id, ...call }, { id: id("fc"), status: "completed", namespace: "files" }),
      object({ type: `${type}_output`, call_id, ...result }, { id: id("fco") }),
    ];
  }
  function exchange(): Json[] {
    const pairs = list(3, pair, 1);
    return [...d.shuffled([...pairs.map(([call]) => call), ...list(2, reply)]), ...d.shuffled(pairs.map(([, r]) => r))];
  }
  const find = () => object({ type: "function", name: "find" }, { parameters: schema(d), strict: d.chance(0.5) });
  const tools = () =>
    someOf(d, [
      find(),
      object({ type: "custom", name: "exec" }, { description: text() }),
      object({ type: "namespace", name: "files", tools: [find()] }),
      ...["apply_patch", "shell", "web_search", "new_tool"].map((type) => object({ type })),
    ]);
  const turns = history(
    d,
    () => message("user", textOr(d, given)),
    () => message(pick(["system", "developer"]), textOr(d, said)),
    () => object({ type: "additional_tools", role: "developer", tools: tools() }),
    reply,
    exchange,
    exchange,
  );
  const named = object({ type: "json_schema", name: "answer", schema: schema(d) }, { description: text() });
  return object(
    { model: "m", input: d.chance(0.1) ? text() : turns, ...(d.chance(0.5) && { instructions: text() }) },
    {
      store: d.chance(0.5),
      tools: tools(),
      tool_choice: pick(["auto", "none"]),
      reasoning: object({}, { effort: "low", summary: "detailed" }),
      text: object({}, { verbosity: "low", format: pick([named, named, { type: "text" }, { type: "json_object" }]) }),
      include: ["reasoning.encrypted_content"],
      max_output_tokens: pick([100, null]),
      previous_response_id: null,
      metadata: d.data(0),
      client_metadata: d.data(0),
      prompt_cache_key: text(),
      messages: d.value(),
    },
  );
}

export const REQUESTS: Record<Protocol, (drawing: Drawing) => Json> = { messages, chat, responses };
