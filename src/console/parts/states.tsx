import type { ComponentChildren, JSX } from "preact";
import type { Loaded } from "../load.ts";
import { Icon, type IconName } from "./icon.tsx";

/** A run's or a tool's status. Its colour comes from the word, so one that is new to the page is simply grey. */
export function Status({ value, children = value }: { value: string; children?: string }): JSX.Element {
  return (
    <span class="status" data-status={value}>
      {children}
    </span>
  );
}

export function Empty(props: { icon: IconName; title: string; children?: ComponentChildren }): JSX.Element {
  return (
    <div class="empty">
      <Icon name={props.icon} />
      <h2>{props.title}</h2>
      <p>{props.children}</p>
    </div>
  );
}

export function Notice({ tone, children }: { tone: "bad" | "warn"; children: ComponentChildren }): JSX.Element {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "note"}>
      <Icon name="alert" />
      <div>{children}</div>
    </div>
  );
}

export function Problem({ error, onRetry }: { error: Error | undefined; onRetry?(): void }): JSX.Element | null {
  if (!error) return null;
  return (
    <Notice tone="bad">
      <div class="spread">
        <span>{error.message}</span>
        {onRetry && (
          <button type="button" onClick={onRetry}>
            Try again
          </button>
        )}
      </div>
    </Notice>
  );
}

/** What was loaded, under any failure to load it again. */
export function Await<T>(props: { loaded: Loaded<T | undefined>; children(value: T): ComponentChildren }): JSX.Element {
  const { value, error, reload } = props.loaded;
  return (
    <>
      <Problem error={error} onRetry={reload} />
      {value !== undefined && props.children(value)}
      {value === undefined && !error && (
        <p class="loading" role="status">
          Loading…
        </p>
      )}
    </>
  );
}
