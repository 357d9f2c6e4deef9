import type { Hono } from "hono";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Env } from "../env.ts";

export function addProtocolRoutes(_app: Hono<Env>, _runtime: Runtime): void {}
