import type { ModelRequest, NativeRequest, ToolSpec } from "../../models/model.ts";
import { isRecord, type JsonObject, sameJson } from "../../schema/json.ts";
import type { ModelSettings } from "../../schema/messages.ts";
import { LEADING, type Part } from "../../schema/parts.ts";
import type { Steps } from "../../util/pace.ts";
import type { Decoder, Emit } from "../decoder.ts";
import { fitToolSchema } from "../fit/schemas.ts";
import { asFields, type Entry, type Fields, wellFormedInSteps } from "../wire.ts";
import { type Adapter, type AdapterCall, type AdapterOptions, fitRequest, type Quirk } from "../writer.ts";
import { arrange, type EntryRules } from "./entries.ts";

// Writes a caller's own request for a provider of its own dialect. Whatever no hook has changed stays as it was sent, and
// nothing is fitted to the provider: what that refuses, the caller is told.

/** What one dialect adds. A path names a field of the body, with dots between its keys. */
export interface NativeDialect<Name extends string> extends Pick<EntryRules, "richResults" | "textInputs"> {
  /** Only for refusals that hookline itself may have caused. */
  quirks: Record<Name, Quirk>;
  /** Each setting's paths. It is written to those that the caller used, or else to the first. */
  settings: Partial<Record<keyof ModelSettings, readonly string[]>>;
  /** The paths of the answer's format, likewise, and that of the object within it which has the schema. */
  formats: readonly string[];
  schemaIn?: string;
  toFormat(schema: JsonObject): Fields;
  /** The name by which hooks know a tool. */
  nameOf(tool: Fields): string;
  /** A tool of the agent's or a hook's, over the caller's `own` if it takes the place of one. */
  toTool(spec: ToolSpec, own?: Fields): Fields;
  toToolChoice(request: Pick<ModelRequest, "toolChoice" | "settings">): unknown;
  /** Adds the history and whatever else is left. */
  write(call: NativeCall<Name>): Steps<void>;
  decoder(emit: Emit, body: Fields): Decoder;
}

export interface NativeCall<Name extends string> {
  body: Fields;
  /** The parts of the system prompt that comes before the messages. */
  leading: readonly Part[];
  entries: readonly Entry[];
  request: ModelRequest & { native: NativeRequest };
  quirks: ReadonlySet<Name>;
  /** A list of the caller's tools, as the hooks have left them. */
  offered(tools: readonly unknown[]): unknown[];
}

export function nativeAdapter<Name extends string>(
  dialect: NativeDialect<Name>,
  options: AdapterOptions,
): Adapter<Name> {
  return { quirks: dialect.quirks, known: new Set(), begin: (request) => begin(dialect, options, request) };
}

function* begin<Name extends string>(
  dialect: NativeDialect<Name>,
  options: AdapterOptions,
  given: ModelRequest,
): Steps<AdapterCall<Name>> {
  const request = given as NativeCall<Name>["request"];
  const { native, tools, output } = request;
  const declared = new Map(native.tools.map((tool) => [tool.name, tool]));
  const [formatPath = ""] = usedOf(native.fields, dialect.formats);
  const namedPath = dialect.schemaIn ? `${formatPath}.${dialect.schemaIn}` : formatPath;
  const hasFormat = read(native.fields, `${formatPath}.type`) === "json_schema";
  const ownOutput = native.changed.includes("output") && !hasFormat ? output : undefined;
  const ownTools = tools.filter(({ name }) => !declared.has(name));
  const own = yield* fitRequest(
    { ...request, messages: [], tools: ownTools, output: ownOutput },
    { takesFile: options.takesFile, maxToolName: 128 },
  );
  const wrapped = new Set(ownTools.flatMap(({ name, parameters }) => (fitToolSchema(parameters).wrapped ? name : [])));
  const entries = yield* arrange(request.messages, native, { ...dialect, takesFile: options.takesFile, wrapped });
  const leading = native.system.filter((part) => part.native?.at === LEADING);

  const left = new Map(tools.map((tool) => [tool.name, tool]));
  function offered(list: readonly unknown[]): unknown[] {
    return list.map(asFields).flatMap((tool) => {
      if (tool.type === "namespace" && Array.isArray(tool.tools)) {
        const inner = offered(tool.tools);
        return inner.length > 0 || tool.tools.length === 0 ? { ...tool, tools: inner } : [];
      }
      const name = dialect.nameOf(tool);
      const [before, after] = [declared.get(name), left.get(name)];
      if (!before) return (native.offered?.includes(name) ?? true) ? tool : [];
      return !after ? [] : after === before || sameJson(before, after) ? tool : dialect.toTool(after, tool);
    });
  }

  let body: Fields = {};
  return {
    body(quirks) {
      body = { ...options.body, ...native.fields, model: options.model, stream: true };
      writeSettings(body, dialect, request);
      if (native.changed.includes("output")) {
        if (output && hasFormat) write(body, namedPath, withSchema(asFields(read(body, namedPath)), output.schema));
        else write(body, formatPath, own.output && dialect.toFormat(own.output));
      }
      const sent = listIn(native.fields.tools);
      const all = [...offered(sent), ...listIn(options.body?.tools), ...own.tools.map((tool) => dialect.toTool(tool))];
      if (all.length + sent.length > 0) body.tools = all.length > 0 ? all : undefined;
      if (native.changed.includes("toolChoice")) body.tool_choice = dialect.toToolChoice(request);
      // Providers refuse these without tools.
      if (sent.length > 0 && all.length === 0) body.tool_choice = body.parallel_tool_calls = undefined;
      return writeBody(dialect, { body, leading, entries, request, quirks, offered });
    },
    decoder: (emit) => dialect.decoder(own.restoring(emit), body),
  };
}

function* writeBody<Name extends string>(dialect: NativeDialect<Name>, call: NativeCall<Name>): Steps<string> {
  yield* dialect.write(call);
  return yield* wellFormedInSteps(call.body);
}

const listIn = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

function writeSettings(
  body: Fields,
  { settings: paths }: NativeDialect<string>,
  { settings, native }: NativeCall<string>["request"],
): void {
  for (const name of native.changed as (keyof ModelSettings)[]) {
    const value = settings[name];
    for (const path of usedOf(body, paths[name] ?? [])) {
      // A single stop sequence may have been sent with no list around it.
      const isBare = Array.isArray(value) && value.length === 1 && typeof read(body, path) === "string";
      write(body, path, isBare ? value[0] : value);
    }
  }
}

/** The paths that the caller used, or else the first. */
function usedOf(body: Fields, paths: readonly string[]): readonly string[] {
  const used = paths.filter((path) => read(body, path) != null);
  return used.length > 0 ? used : paths.slice(0, 1);
}

/** Hooks are shown a format's description as a part of its schema, and a missing schema as that of any object. */
function withSchema(format: Fields, shown: JsonObject): Fields {
  const { description: _, ...bare } = shown;
  const schema = format.description && !("description" in asFields(format.schema)) ? bare : shown;
  return format.schema == null && sameJson(schema, { type: "object" }) ? format : { ...format, schema };
}

function read(body: Fields, path: string): unknown {
  return path.split(".").reduce<unknown>((value, key) => asFields(value)[key], body);
}

/** Copies the objects on the way, which are the request's own. */
function write(body: Fields, path: string, value: unknown): void {
  const [key = "", ...rest] = path.split(".");
  if (rest.length === 0) body[key] = value;
  else if (value !== undefined || isRecord(body[key])) {
    body[key] = { ...asFields(body[key]) };
    write(body[key] as Fields, rest.join("."), value);
  }
}

/** The texts of a system prompt as one, for a field that is a string. */
export function joinTexts(parts: readonly Part[]): string {
  return parts.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n\n");
}
