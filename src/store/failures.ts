import { StoreError } from "./store.ts";

export function describeError(error: unknown): string {
  // A failure to connect to several addresses has no message of its own.
  if (error instanceof AggregateError) return error.errors.map(describeError).join("; ");
  return error instanceof Error ? error.message : String(error);
}

export function toStoreError(error: unknown): StoreError {
  return error instanceof StoreError ? error : new StoreError(describeError(error));
}
