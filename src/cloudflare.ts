export { type DurableApp, type DurableConfig, durableApp } from "./cloudflare/durable-app.ts";
