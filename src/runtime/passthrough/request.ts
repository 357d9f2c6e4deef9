import { rewriteMessage } from "../../hooks/messages.ts";
import type { ModelMessage, ModelRequest, RequestExtras } from "../../models/model.ts";
import { type JsonObject, sameJson } from "../../schema/json.ts";
import { givenParts, type NativeFields, type Part, withParts } from "../../schema/parts.ts";
import { forEachConcurrently, inSlices, isStepDue, mapEach, mapInSteps, type Steps } from "../../util/pace.ts";
import type { ActiveRun } from "../run/run.ts";
import type { NativePlan } from "../run/state.ts";
import { isSealedToken } from "../seal.ts";
import { type FieldVisitor, isReasoning, mapFields, textKey } from "./fields.ts";
import { placeInstructions } from "./instructions.ts";

/**
 * The native fields of one model call. `aroundModel` hooks see their strings as the request's `extras`, and what they leave of
 * those is put back in place before the provider's dialect writes the request.
 */
export class NativeCall {
  readonly extras: RequestExtras = { texts: [], files: 0 };
  readonly #run: ActiveRun;
  readonly #plan: NativePlan;
  /** The names of calls in the history to tools that no one has declared. */
  readonly #undeclared = new Set<string>();
  readonly #seen = new Set<string>();
  /** What this server once sealed for the caller, and what each holds. Undefined if it will not open. */
  readonly #sealed = new Map<string, string | undefined>();

  private constructor(run: ActiveRun, plan: NativePlan) {
    this.#run = run;
    this.#plan = plan;
  }

  static async open(run: ActiveRun, plan: NativePlan, messages: readonly ModelMessage[]): Promise<NativeCall> {
    const call = new NativeCall(run, plan);
    await inSlices(call.#collect(messages), run.abort.signal);
    const { sealer } = run.services;
    const unseal = async (token: string) => call.#sealed.set(token, await sealer.unsealToken(run.state.auth, token));
    await forEachConcurrently(call.#sealed.keys(), unseal);
    return call;
  }

  *#collect(messages: readonly ModelMessage[]): Steps<void> {
    const { agent, hooks, state } = this.#run;
    const isRead = hooks.has("aroundModel");
    const visit: FieldVisitor["visit"] = (text, kind, label) => {
      if (kind === "bytes" || kind === "link") this.extras.files++;
      if ((kind === "id" || kind === "token") && isSealedToken(text)) this.#sealed.set(text, undefined);
      if (isRead && kind !== "token" && kind !== "bytes") {
        const { size } = this.#seen;
        if (this.#seen.add(textKey(text, label)).size > size)
          this.extras.texts.push(label ? { text, label } : { text });
      }
      return text;
    };
    const visitor = { visit, skips: isToolList };
    yield* mapFields(this.#plan.fields, { visit, skips: this.#isDefinition });
    for (const parts of [this.#plan.system, ...messages.map((message) => givenParts(message) ?? [])]) {
      for (const { native } of parts) {
        if (native) yield* mapFields(native.fields, visitor);
        if (native?.message) yield* mapFields(native.message, visitor);
      }
    }
    // A call's name is the caller's text like any other, unless a tool's definition has it too.
    const defined = new Set(state.plan.callerTools.map(({ name }) => name));
    for (const message of messages) {
      if (message.role === "tool" && !defined.has(message.name) && !agent.tools.has(message.name)) {
        this.#undeclared.add(message.name);
        visit(message.name, "id", "name");
      }
    }
  }

  /** The request as the hooks have left it, with its native fields brought into line. */
  *apply({ extras = this.extras, ...request }: ModelRequest): Steps<ModelRequest> {
    const { dialect, headers, asked } = this.#plan;
    const { callerTools: tools, offered } = this.#run.state.plan;
    let { fields, system } = this.#plan;
    let { messages } = request;
    const visitor = this.#replacing(extras);
    if (visitor) {
      fields = (yield* mapFields(fields, { ...visitor, skips: this.#isDefinition })) ?? {};
      system = yield* mapParts(system, visitor);
      messages = yield* mapEach(messages, (message) => mapMessage(message, visitor));
      if (this.#undeclared.size > 0)
        messages = yield* mapInSteps(messages, (message) => this.#renamed(message, visitor));
    }
    const [before, after] = [flatten(asked), flatten(request)];
    const changed = Object.keys({ ...before, ...after }).filter((key) => !sameJson(before[key], after[key]));
    system = placeInstructions(system, this.#run.agent.instructions ?? "", request.instructions);
    return { ...request, messages, native: { dialect, fields, headers, system, tools, offered, changed } };
  }

  #renamed(message: ModelMessage, { visit }: FieldVisitor): ModelMessage {
    const rename = <T extends { name: string }>(call: T): T =>
      this.#undeclared.has(call.name) ? { ...call, name: visit(call.name, "id", "name") } : call;
    if (message.role === "tool") return withParts(rename(message), givenParts(message));
    return message.toolCalls ? rewriteMessage(message, { toolCalls: message.toolCalls.map(rename) }) : message;
  }

  /** No mask reads the body's tool definitions, and the answer's schema is read as the request's `output`. */
  readonly #isDefinition: FieldVisitor["skips"] = (key, { type }, outer) => {
    if (outer === undefined) return key === "tools" || key === "tool_choice" || key === "mcp_servers";
    const isFormat = outer === "json_schema" || (type === "json_schema" && outer.endsWith("format"));
    return key === "schema" && isFormat && this.#plan.asked.output !== undefined;
  };

  /** Undefined if there is nothing to replace. */
  #replacing({ texts }: RequestExtras): FieldVisitor | undefined {
    const rewritten = new Map<string, string>();
    for (const [i, { text, label }] of this.extras.texts.entries()) {
      const left = texts[i]?.text ?? "";
      if (left !== text) rewritten.set(textKey(text, label), left);
    }
    if (rewritten.size + this.#sealed.size === 0) return undefined;
    return {
      skips: isToolList,
      visit: (text, kind, label) => {
        const opened = kind === "id" || kind === "token" ? this.#sealed.get(text) : undefined;
        if (opened !== undefined) return opened;
        const left = kind === "token" || kind === "bytes" ? undefined : rewritten.get(textKey(text, label));
        // Providers refuse an id with a placeholder's brackets in it.
        return (kind === "id" && /^[\w-]+$/.test(text) ? left?.replace(/[^\w-]/g, "") : left) ?? text;
      },
      signed: (block, mapped) => {
        const signature = block.signature as string;
        if (this.#sealed.has(signature)) return JSON.parse(this.#sealed.get(signature) ?? "null");
        // Its signature no longer fits, and the provider would refuse the whole request.
        return mapped !== block && isReasoning(block) ? null : mapped;
      },
    };
  }
}

/** Whether this is where an item of the history declares tools. */
function isToolList(key: string, { type }: JsonObject, outer: string | undefined): boolean {
  return key === "tools" && outer === undefined && typeof type === "string" && type.includes("tool");
}

function flatten({ settings, toolChoice, output }: NativePlan["asked"]): Record<string, unknown> {
  return { ...settings, toolChoice: toolChoice === "auto" ? undefined : toolChoice, output };
}

function* mapMessage(message: ModelMessage, visitor: FieldVisitor): Steps<ModelMessage> {
  const parts = givenParts(message);
  return parts ? withParts({ ...message }, yield* mapParts(parts, visitor)) : message;
}

/** A block that is removed leaves a part with no fields, which may still begin a message. */
function* mapParts(parts: readonly Part[], visitor: FieldVisitor): Steps<Part[]> {
  const mapped: Part[] = [];
  for (const part of parts) {
    mapped.push(part.native ? { ...part, native: yield* mapNative(part.native, visitor) } : part);
    if (isStepDue()) yield;
  }
  return mapped;
}

function* mapNative(native: NativeFields, visitor: FieldVisitor): Steps<NativeFields> {
  const fields: JsonObject = (yield* mapFields(native.fields, visitor)) ?? {};
  const message = native.message && (yield* mapFields(native.message, visitor));
  return { ...native, fields, message: message ?? undefined };
}
