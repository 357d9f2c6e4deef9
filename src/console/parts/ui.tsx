import { type ComponentChildren, createContext, type JSX } from "preact";
import { useCallback, useContext, useLayoutEffect, useState } from "preact/hooks";
import { describeError, isOutage } from "../errors.ts";
import type { Loaded } from "../load.ts";
import { isMisclick } from "../pointer.ts";

interface Titled {
  title: string;
  /** Goes beside the title. */
  aside?: ComponentChildren;
  children: ComponentChildren;
}

export function Page({ title, lead, aside, children }: Titled & { lead?: ComponentChildren }): JSX.Element {
  return (
    <div class="page">
      <header class="spread">
        <div>
          <h1>{title}</h1>
          <p class="muted">{lead}</p>
        </div>
        <div class="controls">{aside}</div>
      </header>
      {children}
    </div>
  );
}

export function Card({ title, aside, children }: Titled): JSX.Element {
  return (
    <section class="card" aria-label={title}>
      <header class="spread">
        <h2>{title}</h2>
        <div class="controls muted">{aside}</div>
      </header>
      {children}
    </section>
  );
}

interface SelectProps<Value extends string> {
  label: string;
  value: Value | undefined;
  options: readonly Value[];
  /** Adds an option with this label and the value `""`, for no choice. */
  any?: string;
  onChange(value: Value): void;
}

export function Select<Value extends string>(props: SelectProps<Value>): JSX.Element {
  return (
    <label class="field">
      <span>{props.label}</span>
      <select
        aria-label={props.label}
        value={props.value ?? ""}
        onChange={(event) => props.onChange(event.currentTarget.value as Value)}
      >
        {props.any && <option value="">{props.any}</option>}
        {props.options.map((option) => (
          <option key={option} value={option}>
            {option}
          </option>
        ))}
      </select>
    </label>
  );
}

/** One entry of a definition list. It is left out if it has no value. */
export function Fact({ name, children }: { name: string; children: ComponentChildren }): JSX.Element | null {
  if (!children) return null;
  return (
    <div>
      <dt class="label">{name}</dt>
      <dd class="clip">{children}</dd>
    </div>
  );
}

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

interface Failure {
  error: Error;
  onRetry(): void;
}

/** Reports a load that an outage has failed, until the function that it returns is called. */
const OutageContext = createContext<((failure: Failure) => () => void) | undefined>(undefined);

/** An outage fails every load on the page. This shows it once, above them all, and its button tries them all again. */
export function Outages({ children }: { children: ComponentChildren }): JSX.Element {
  const [failures, setFailures] = useState<Failure[]>([]);
  const report = useCallback((failure: Failure) => {
    setFailures((all) => [...all, failure]);
    return () => setFailures((all) => all.filter((other) => other !== failure));
  }, []);

  function retry(): void {
    for (const { onRetry } of failures) onRetry();
  }

  return (
    <>
      <ErrorNotice error={failures[0]?.error} onRetry={retry} />
      <OutageContext.Provider value={report}>{children}</OutageContext.Provider>
    </>
  );
}

/** `onRetry` is for a load. Without it the error is that of something the user did, and is always shown in place. */
export function ErrorNotice({ error, onRetry }: { error: Error | undefined; onRetry?(): void }): JSX.Element | null {
  const report = useContext(OutageContext);
  const outage = report && error && onRetry && isOutage(error) ? { error, onRetry } : undefined;
  useLayoutEffect(() => outage && report?.(outage), [outage?.error.message]);
  if (!error || outage) return null;
  return (
    <Notice tone="bad">
      <div class="spread">
        <span>{describeError(error)}</span>
        {onRetry && (
          <button type="button" onClick={onRetry}>
            Try again
          </button>
        )}
      </div>
    </Notice>
  );
}

/** Shows the loaded value, or that it is loading. If the last load failed, the error is shown above the value. */
export function Await<T>(props: { loaded: Loaded<T | undefined>; children(value: T): ComponentChildren }): JSX.Element {
  const { value, error, reload } = props.loaded;
  return (
    <>
      <ErrorNotice error={error} onRetry={reload} />
      {value !== undefined && props.children(value)}
      {value === undefined && !error && (
        <p class="loading" role="status">
          Loading…
        </p>
      )}
    </>
  );
}

/** Matches about 2,000 characters, extended to the end of the line if that is near, and otherwise of the word. */
const PIECE = /[\s\S]{1,2000}[^\n]{0,4000}\S{0,200}\s?/gu;

/** Plain text in pieces, so that while a long text grows the browser lays out only the last piece again. */
export function textPieces(text: string): JSX.Element[] {
  return Array.from(text.matchAll(PIECE), (piece) => <div key={piece.index}>{piece[0]}</div>);
}

interface ConfirmProps {
  class?: "primary" | "danger";
  value?: string;
  disabled?: boolean;
  children: string;
}

/** Submits a form whose effect cannot be undone, but not if that form has just appeared under the pointer. */
export function ConfirmButton(props: ConfirmProps): JSX.Element {
  const [wasRefused, setWasRefused] = useState(false);

  function check(click: MouseEvent): void {
    const isRefused = isMisclick(click, "form");
    if (isRefused || click.detail > 1) click.preventDefault();
    if (isRefused || click.detail < 2) setWasRefused(isRefused);
  }

  return (
    <>
      <button type="submit" {...props} onClick={check} />
      {wasRefused && (
        <p class="small misclick" role="status">
          This appeared under the pointer. Click again if you mean it.
        </p>
      )}
    </>
  );
}

const PATHS = {
  chat: "M3 3h10a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1H7l-3 3v-3H3a1 1 0 0 1-1-1V4a1 1 0 0 1 1-1z",
  runs: "M2 4h7M5 8h9M3 12h6",
  approvals: "M8 1.5l5.5 2v4c0 3-2 5.5-5.5 7-3.5-1.5-5.5-4-5.5-7v-4zM5.5 8l2 2 3-3.5",
  hooks: "M11 4.5a1.5 1.5 0 1 0 0-3 1.5 1.5 0 0 0 0 3v6a3.75 3.75 0 0 1-7.5 0V8l2.5 2",
  usage: "M3 13.5V8M8 13.5v-11M13 13.5v-8",
  audit: "M3.5 1.5h9v13h-9zM6 5h4M6 8h4M6 11h2",
  list: "M2.5 4h11M2.5 8h11M2.5 12h11",
  file: "M4 1.5h5l3.5 3.5v9.5H4zM9 1.5V5h3.5",
  clip: "M13 7.5l-5 5a3.2 3.2 0 0 1-4.5-4.5L9 2.5a2.1 2.1 0 0 1 3 3L6.5 11A1 1 0 0 1 5 9.5l5-5",
  braces: "M6 2.5C3 2.5 5.5 8 2.5 8c3 0 .5 5.5 3.5 5.5M10 2.5c3 0 .5 5.5 3.5 5.5-3 0-.5 5.5-3.5 5.5",
  edit: "M2.5 13.5l.7-3L11 2.7l2.3 2.3-7.8 7.8z",
  again: "M13.5 8a5.5 5.5 0 1 1-1.8-4M12 1.5v3H9",
  trash: "M2.5 4h11M6 4V2h4v2M4 4l.5 10h7L12 4",
  close: "M4 4l8 8M12 4l-8 8",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  check: "M3 8.5l3.5 3.5L13 4.5",
  plus: "M8 3v10M3 8h10",
  copy: "M6 6h8v8H6zM10 3.5V2H2v8h1.5",
  chevron: "M6 4l4 4-4 4",
};

type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): JSX.Element {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

export function IconButton(props: { icon: IconName; label: string; onClick(): void }): JSX.Element {
  return (
    <button type="button" class="quiet" aria-label={props.label} title={props.label} onClick={props.onClick}>
      <Icon name={props.icon} />
    </button>
  );
}

export function Brand(): JSX.Element {
  return (
    <div class="brand">
      <Icon name="hooks" />
      hookline
    </div>
  );
}
