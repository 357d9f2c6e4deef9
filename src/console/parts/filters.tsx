import type { JSX } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { href, type Query } from "../route.ts";

export interface Filter {
  /** Its key in the address. */
  name: string;
  label: string;
  type?: "date";
  /** Makes it a choice. An option is a value, or a value and its label. The first stands for no value in the address. */
  options?: readonly Option[];
}

type Option = string | readonly [value: string, label: string];

export const anyOf = (values: readonly Option[]): Option[] => [["", "any"], ...values];

export const DAY_FILTERS: Filter[] = [
  { name: "from", label: "From (UTC)", type: "date" },
  { name: "to", label: "To (UTC)", type: "date" },
];

/** The part of an address that these filters set. */
export function valuesOf(filters: readonly Filter[], query: Query): Query {
  return Object.fromEntries(filters.flatMap(({ name }) => (query[name] ? [[name, query[name]]] : [])));
}

/**
 * A view's filters, which live in its address. A choice or a paste applies at once, and typed text on Enter. Leaving a box
 * applies nothing, since whoever leaves it by Back or by a link means to go there.
 */
export function Filters(props: { view: string; filters: readonly Filter[]; query: Query }): JSX.Element {
  const { view, filters, query } = props;
  const applied = valuesOf(filters, query);
  const [typed, setTyped] = useState<Query>({});
  useLayoutEffect(() => setTyped({}), [query]);

  function apply(change?: Query): void {
    const values = Object.entries({ ...applied, ...typed, ...change });
    const next = Object.fromEntries(values.map(([name, text]) => [name, unquote(text)]));
    setTyped(next);
    location.assign(href(view, undefined, next));
  }

  function control({ name, label, type, options }: Filter): JSX.Element {
    const value = typed[name] ?? applied[name];
    if (options) {
      const labels = new Map(options.map((one) => (typeof one === "string" ? [one, one] : one)));
      // An address may name what is no longer offered, and the filter still applies.
      if (value && !labels.has(value)) labels.set(value, value);
      return (
        <select
          aria-label={label}
          value={value || [...labels.keys()][0]}
          onChange={(event) => apply({ [name]: event.currentTarget.value })}
        >
          {[...labels].map(([key, text]) => (
            <option key={key} value={key}>
              {text}
            </option>
          ))}
        </select>
      );
    }
    // The limits keep a year that is half typed from being applied.
    const kind = type ? { type, min: "2000-01-01", max: "9999-12-31" } : { autocapitalize: "off" as const };
    return (
      <input
        {...kind}
        value={value ?? ""}
        onInput={({ currentTarget: box, inputType }) => {
          if (type ? box.validity.valid : inputType === "insertFromPaste") apply({ [name]: box.value });
          else setTyped({ ...typed, [name]: box.value });
        }}
      />
    );
  }

  function submit(event: Event): void {
    event.preventDefault();
    apply();
  }

  const isPending = Object.entries(typed).some(([name, text]) => text !== (applied[name] ?? ""));
  return (
    <form class="filters" aria-label="Filters" onSubmit={submit}>
      {filters.map((filter) => (
        // biome-ignore lint/a11y/noLabelWithoutControl: `control` gives it one.
        <label key={filter.name}>
          <span class="label">{filter.label}</span>
          {control(filter)}
        </label>
      ))}
      <button type="submit" class={isPending ? "primary" : undefined} hidden={filters.every(({ options }) => options)}>
        Apply
      </button>
    </form>
  );
}

/** An id is often copied out of JSON, with its quotes and its comma. */
function unquote(text = ""): string {
  return text.replace(/^[\s"']+|[\s"',]+$/g, "");
}
