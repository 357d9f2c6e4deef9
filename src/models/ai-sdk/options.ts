import type { MessageFile } from "../../schema/files.ts";
import type { ModelSettings } from "../../schema/messages.ts";
import { asFields, type Fields } from "../decoder.ts";
import { isPdf, pdfName } from "../fit/files.ts";
import { wellFormedJson } from "../fit/json.ts";
import { ANTHROPIC_STRICT, openaiFormat, strictSchema } from "../fit/output-schema.ts";
import { assistantParts, type PartWriter } from "../fit/parts.ts";
import { askForOutput, type FitRequest } from "../fit/request.ts";
import { type SignedHistory, signedHistory } from "../fit/signed.ts";
import type { Turn } from "../fit/turns.ts";

export interface Target {
  /** The model's `provider`, such as `openai.responses`. */
  provider: string;
  specificationVersion: string;
  /** Whether calls of earlier runs must come with their reasoning. Set once the provider has said so. */
  needsReasoning: boolean;
}

/** Claude's thinking, from whichever provider. Other providers' reasoning is not bound to what came before it. */
function isSigned(part: object): boolean {
  return Object.values(asFields(asFields(part).providerOptions)).some(
    (fields) => asFields(fields).signature || asFields(fields).redactedData,
  );
}

/** The options of `doStream`, but for its signal. */
export function callOptions(asked: FitRequest, target: Target): { options: Fields; history: SignedHistory } {
  const claude = target.provider.includes("anthropic");
  const openai = /^(openai|azure)\b/.test(target.provider);
  const format = asked.output && openaiFormat(asked.output);
  const schema = asked.output && (claude ? strictSchema(asked.output, ANTHROPIC_STRICT) : format?.schema);
  // Most other packages pass a schema on only if they were told that the model takes one, and say nothing otherwise.
  const enforced = schema && (claude || openai || target.provider.startsWith("google"));
  const fit = enforced ? asked : askForOutput(asked);
  const history = signedHistory(fit, isSigned);

  const { instructions, tools, toolChoice = "auto" } = fit;
  const { reasoningEffort: _effort, parallelToolCalls: _parallel, ...settings } = fit.settings;
  const options = {
    ...settings,
    providerOptions: providerOptions(target.provider, fit.settings, format?.strict === false && !claude),
    prompt: [...(instructions ? [{ role: "system", content: instructions }] : []), ...prompt(history.turns, target)],
    responseFormat: schema && { type: "json", name: "output", schema },
    ...(tools.length > 0 && {
      tools: tools.map(({ name, description, parameters }) => ({
        type: "function",
        name,
        description,
        inputSchema: parameters,
      })),
      toolChoice: typeof toolChoice === "object" ? { type: "tool", toolName: toolChoice.name } : { type: toolChoice },
    }),
  };
  return { options: JSON.parse(wellFormedJson(options)), history };
}

/** The specification has no common name for these settings, so each package is told in its own words. */
function providerOptions(provider: string, settings: ModelSettings, loose: boolean): object | undefined {
  const { reasoningEffort, parallelToolCalls: parallel, providerOptions: given } = settings;
  if (reasoningEffort === undefined && parallel === undefined && !loose) return given;
  const name = provider.includes("anthropic") ? "anthropic" : provider.replace(/\..*/, "");
  const key = name === "azure" && !given?.azure ? "openai" : name;
  const own = asFields(given?.[key]);
  let added: Fields = { reasoningEffort, strictJsonSchema: loose ? false : undefined };
  if (key === "anthropic") added = { effort: reasoningEffort, disableParallelToolUse: parallel === false || undefined };
  else if (key === "google")
    added = { thinkingConfig: reasoningEffort && { ...asFields(own.thinkingConfig), thinkingLevel: reasoningEffort } };
  // Packages built on the OpenAI-compatible one put an option that they do not know into the request as it is.
  else added[/^(openai|azure|groq|mistral)$/.test(key) ? "parallelToolCalls" : "parallel_tool_calls"] = parallel;
  const set = Object.entries(added).filter(([, value]) => value !== undefined);
  return { ...given, [key]: { ...own, ...Object.fromEntries(set) } };
}

function prompt(turns: readonly Turn[], { specificationVersion, needsReasoning }: Target): object[] {
  // A call's metadata may point at the provider's own record of it, so such a call keeps the provider's id.
  const ids = new Map<string, string>();
  const parts: PartWriter = {
    text: (text, { metadata }) => ({ type: "text", text, providerOptions: metadata }),
    call({ callId, name, input }, { id, metadata }) {
      const toolCallId = (metadata && id) || callId;
      ids.set(callId, toolCallId);
      return { type: "tool-call", toolCallId, toolName: name, input, providerOptions: metadata };
    },
  };
  const filePart = (file: MessageFile): object => ({
    type: "file",
    mediaType: file.mediaType,
    filename: isPdf(file) ? pdfName(file) : file.name,
    data: /^v[23]$/.test(specificationVersion) ? file.data : { type: "data", data: file.data },
  });

  const messages: { role: string; content: object[] }[] = [];
  for (const turn of turns) {
    if (turn.role === "tool") {
      const output = { type: turn.status === "ok" ? "text" : "error-text", value: turn.output };
      const result = { type: "tool-result", toolCallId: ids.get(turn.callId), toolName: turn.name, output };
      const last = messages.at(-1);
      if (last?.role === "tool") last.content.push(result);
      else messages.push({ role: "tool", content: [result] });
    } else if (turn.role === "user") {
      const text = turn.content.trim() ? [{ type: "text", text: turn.content }] : [];
      messages.push({ role: "user", content: [...text, ...(turn.files ?? []).map(filePart)] });
    } else {
      const earlier = needsReasoning && !turn.state && turn.toolCalls?.length;
      const reasoning = earlier ? [{ type: "reasoning", text: turn.reasoning || " " }] : [];
      messages.push({ role: "assistant", content: [...reasoning, ...assistantParts(turn, parts)] });
    }
  }
  return messages;
}
