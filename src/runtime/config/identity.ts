import * as z from "zod";
import { isPlain, type JsonObject } from "../../schema/json.ts";

export interface Identity {
  tenant: string;
  user?: string;
  /** `user`, `approver` or `admin`. Any other counts as `user`. With none, the caller has the whole tenant. */
  role?: string;
  canApprove?: boolean;
  /** JSON for hooks and tools, such as a token. It is stored only sealed. */
  claims?: Record<string, unknown>;
}

export type Tenant = string | Identity;

const MAX_CLAIMS = 65_536;

const name = z.string().min(1).max(256);

const IdentityShape = z
  .object({
    tenant: name,
    user: z.string().max(512).optional(),
    role: z.unknown().optional(),
    canApprove: z.boolean().optional(),
    claims: z.unknown().optional(),
  })
  .refine(({ role, user }) => role === undefined || role === "admin" || Boolean(user), {
    path: ["user"],
    message: "Required with any role but admin",
  })
  .refine(({ claims }) => claims === undefined || copyClaims(claims) !== undefined, {
    path: ["claims"],
    message: `Must be a JSON object of at most ${MAX_CLAIMS} characters`,
  });

export const IDENTITY_KEYS: readonly string[] = Object.keys(IdentityShape.shape);

export const TenantShape = z.union(
  [name, IdentityShape],
  "Must be a tenant's name, or { tenant, user?, role?, canApprove?, claims? }",
) as z.ZodType<Tenant>;

/** A frozen copy. Undefined if they are too long, or would not be the same after a pause, as a Date or NaN would not. */
export function copyClaims(claims: unknown): JsonObject | undefined {
  if (!isPlain(claims)) return undefined;
  try {
    const text = JSON.stringify(claims, function (this: Record<string, unknown>, key, value) {
      if (!survivesJson(this[key], Array.isArray(this))) throw new TypeError("not JSON");
      return value;
    });
    return text.length > MAX_CLAIMS ? undefined : JSON.parse(text, (_, value) => Object.freeze(value));
  } catch {
    return undefined;
  }
}

function survivesJson(value: unknown, inArray: boolean): boolean {
  if (value === undefined) return !inArray;
  if (typeof value === "object") return value === null || Array.isArray(value) || isPlain(value);
  return typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);
}
