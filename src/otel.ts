export { type OtelHookOptions, otelHook } from "./builtins/otel.ts";
