import * as z from "zod";
import { AgUiRequest } from "../../dialects/ag-ui/parser.ts";
import { UiChatRequest } from "../../dialects/ai-sdk/parser.ts";
import { AuditEntry } from "../../schema/audit.ts";
import { ApiError } from "../../schema/errors.ts";
import { Approval, Failure, RunEvent, TerminalFrame, ToolRequest } from "../../schema/events.ts";
import { FileInfo, MessageFile } from "../../schema/files.ts";
import { JsonObject } from "../../schema/json.ts";
import { ClientResult, Decision, Rename, Results, RunRequest } from "../../schema/requests.ts";
import { AgentInfo, DecisionRecord, Item, Me, Run, RunSummary, Thread, UsageRow } from "../../schema/runs.ts";
import { HookTrace, Span, Trace } from "../../schema/trace.ts";
import { Usage } from "../../schema/usage.ts";
import { FRAMES, ITEMS, PAUSED_RUN, RUN, RUN_SUMMARY, THREAD } from "./examples.ts";
import { DESCRIBED_AS, GATEWAY_SCHEMAS } from "./gateway-schemas.ts";

/** The schema that a lazy one stands for. `unwrap` would build another at each call, which nothing refers to. */
const inner = <T extends z.ZodType>(schema: z.ZodLazy<T>): T => schema._zod.innerType;

const page = (entry: z.ZodType, example?: unknown[]) =>
  z
    .object({ data: z.array(entry), nextCursor: z.string().nullable().describe("Null on the last page.") })
    .meta(example ? { examples: [{ data: example, nextCursor: null }] } : {});

const SCHEMAS = {
  RunRequest,
  Decision,
  Results,
  ClientResult,
  Rename,
  MessageFile,
  FileInfo,
  Me,
  UsageRow,
  UsageReport: z.object({ data: z.array(UsageRow) }),
  AuditEntry,
  AuditPage: page(AuditEntry),
  DecisionRecord,
  ToolRequest,
  Run,
  RunSummary,
  RunPage: page(RunSummary, [RUN_SUMMARY]),
  Item,
  ItemPage: page(Item, ITEMS),
  Thread,
  ThreadPage: page(Thread, [THREAD]),
  Agent: AgentInfo,
  AgentPage: page(AgentInfo),
  Approval,
  Usage,
  Trace,
  HookTrace,
  Span,
  Health: z.object({ status: z.literal("ok") }),
  OpenApiDocument: z.looseObject({}),
  Error: ApiError,
  Failure,
  ErrorResponse: z.object({ error: ApiError }),
  FailedRun: z.object({ error: Failure, run: Run }).describe("The answer for a blocking run that has failed."),
  Frame: z.union([RunEvent, TerminalFrame]).describe("The `data` of one server-sent event."),
  RunEvent,
  TerminalFrame,
  ...GATEWAY_SCHEMAS,
  UiChatRequest,
  UiMessages: z
    .array(
      z.object({
        id: z.string(),
        role: z.enum(["user", "assistant"]),
        metadata: JsonObject.optional(),
        parts: z.array(z.looseObject({ type: z.string() })),
      }),
    )
    .describe("The AI SDK's `UIMessage[]`."),
  AgUiRequest,
  ProtocolEvent: z.looseObject({ type: z.string() }).describe("A part or an event, as its protocol defines it."),
};

export type SchemaName = keyof typeof SCHEMAS;

const uri = (name: string): string => `#/components/schemas/${name}`;

export const schemaRef = (name: SchemaName): { $ref: string } => ({ $ref: uri(name) });

/** The name under which a route's body is described. */
export function nameOfBody(body: z.ZodType): SchemaName {
  const described = DESCRIBED_AS.get(body) ?? body;
  const name = (Object.keys(SCHEMAS) as SchemaName[]).find((name) => SCHEMAS[name] === described);
  if (!name) throw new Error("a route's body must be one of SCHEMAS");
  return name;
}

/** `text.delta` and `Event` as `TextDeltaEvent`. */
function nameOf(type: string, suffix: string): string {
  return type.replace(/(?:^|[._])(\w)/g, (_, letter: string) => letter.toUpperCase()) + suffix;
}

/** Each member of these gets a name of its own, which is what code generators need. */
const UNIONS = [
  ["RunEvent", "Event", inner(RunEvent).options],
  ["TerminalFrame", "Frame", inner(TerminalFrame).options],
  ["Item", "Item", inner(Item).options],
] as const;

export function componentSchemas(): Record<string, object> {
  const registry = z.registry<{ id: string }>();
  for (const [id, schema] of Object.entries(SCHEMAS))
    registry.add(schema instanceof z.ZodLazy ? inner<z.ZodType>(schema) : schema, { id });
  const additions: Record<string, object> = { Run: { examples: [RUN, PAUSED_RUN] } };
  for (const [union, suffix, options] of UNIONS) {
    const mapping: Record<string, string> = {};
    for (const option of options) {
      const type = option.shape.type.value;
      const id = nameOf(type, suffix);
      registry.add(option, { id });
      mapping[type] = uri(id);
      if (type in FRAMES) additions[id] = { examples: [{ type, ...FRAMES[type as keyof typeof FRAMES] }] };
    }
    additions[union] = { discriminator: { propertyName: "type", mapping } };
  }

  // With `io: "input"`, an object that is not strict may have keys that it does not list, so responses can gain fields.
  const { schemas } = z.toJSONSchema(registry, { io: "input", uri, override: ({ jsonSchema }) => tidy(jsonSchema) });
  return Object.fromEntries(
    Object.entries(schemas).map(([name, { $id, $schema, id, ...schema }]) => [name, { ...schema, ...additions[name] }]),
  );
}

/** A field's schema, to be written in place. */
export function inlineSchema(field: z.ZodType): z.core.JSONSchema.BaseSchema {
  const { $schema, ...schema } = z.toJSONSchema(field, { io: "input" });
  return schema;
}

/** Removes the keywords that zod adds to every integer and every record. */
function tidy(schema: z.core.JSONSchema.BaseSchema): void {
  if (schema.minimum === Number.MIN_SAFE_INTEGER) delete schema.minimum;
  if (schema.maximum === Number.MAX_SAFE_INTEGER) delete schema.maximum;
  delete schema.propertyNames;
}
