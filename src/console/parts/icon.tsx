import type { JSX } from "preact";

const PATHS = {
  chat: "M3 3h10a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1H7l-3 3v-3H3a1 1 0 0 1-1-1V4a1 1 0 0 1 1-1z",
  runs: "M2 4h7M5 8h9M3 12h6",
  approvals: "M8 1.5l5.5 2v4c0 3-2 5.5-5.5 7-3.5-1.5-5.5-4-5.5-7v-4zM5.5 8l2 2 3-3.5",
  hooks: "M11 4.5a1.5 1.5 0 1 0 0-3 1.5 1.5 0 0 0 0 3v6a3.75 3.75 0 0 1-7.5 0V8l2.5 2",
  usage: "M3 13.5V8M8 13.5v-11M13 13.5v-8",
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

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): JSX.Element {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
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
