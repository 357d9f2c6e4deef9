import * as z from "zod";

export type Tenant = string | { tenant: string; user?: string; canApprove?: boolean };

const name = z.string().min(1).max(256);

export const TenantShape: z.ZodType<Tenant> = z.union(
  [name, z.object({ tenant: name, user: z.string().optional(), canApprove: z.boolean().optional() })],
  "Must be a tenant's name, or { tenant, user?, canApprove? }",
);
