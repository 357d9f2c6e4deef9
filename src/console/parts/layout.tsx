import type { ComponentChildren, JSX } from "preact";
import { useEffect, useState } from "preact/hooks";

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

interface SearchProps {
  label: string;
  value: string | undefined;
  onChange(value: string): void;
}

/** Applies on Enter, on leaving the box, and at once for a paste. */
export function Search({ label, value = "", onChange }: SearchProps): JSX.Element {
  const [typed, setTyped] = useState(value);
  useEffect(() => setTyped(value), [value]);
  const apply = (text: string) => onChange(text.replace(/^[\s"']+|[\s"',]+$/g, ""));
  return (
    <input
      aria-label={label}
      placeholder={label}
      value={typed}
      onInput={({ currentTarget, inputType }) => {
        setTyped(currentTarget.value);
        if (inputType === "insertFromPaste") apply(currentTarget.value);
      }}
      onChange={(event) => apply(event.currentTarget.value)}
    />
  );
}

interface SelectProps<Value extends string> {
  label: string;
  value: Value | undefined;
  options: readonly Value[];
  /** Offers `""` too, for no filter. A string is its name. */
  any?: boolean | string;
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
        {props.any && <option value="">{props.any === true ? "any" : props.any}</option>}
        {props.options.map((option) => (
          <option key={option} value={option}>
            {option}
          </option>
        ))}
      </select>
    </label>
  );
}
