import type { Hono } from "hono";
import type { Env } from "../env.ts";

export function addOpenApiRoutes(_app: Hono<Env>): void {}
