export { type OtelHookOptions, otelHook } from "./hooks/otel.ts";
