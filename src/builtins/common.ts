import * as z from "zod";
import type { Channel, JsonObject } from "../kit.ts";

// What several built-in hooks need, and is too general to export from `hookline/kit`. Each schema is made by a function,
// so that a program which never uses those hooks does not build it.

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const isHighSurrogate = (unit: number): boolean => (unit & 0xfc00) === 0xd800;

export const isLowSurrogate = (unit: number): boolean => (unit & 0xfc00) === 0xdc00;

/** The longest delay that `setTimeout` honours. */
export const MAX_TIMER_MS: number = 2 ** 31 - 1;

export const timeoutSchema = (): z.ZodNumber => z.number().positive().max(MAX_TIMER_MS);

export const functionSchema = <T>(): z.ZodType<T> =>
  z.custom<T>((value) => typeof value === "function", "expected a function");

/** An empty list would be a guard that guards nothing. */
export const channelsSchema = (): z.ZodType<Channel[]> =>
  z
    .array(z.enum(["input", "text", "reasoning", "toolInput", "toolOutput", "custom", "notice"]))
    .min(1, "name at least one channel");
