import type { Hono } from "hono";
import type { Env } from "./env.ts";

export function addConsoleRoutes(_app: Hono<Env>): void {}
