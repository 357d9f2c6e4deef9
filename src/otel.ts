export { type OtelHookOptions, otelHook } from "./builtins/otel/otel.ts";
