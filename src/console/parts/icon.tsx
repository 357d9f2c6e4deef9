import type { JSX } from "preact";

const PATHS = {
  chat: "M3 3h10a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1H7l-3 3v-3H3a1 1 0 0 1-1-1V4a1 1 0 0 1 1-1z",
  runs: "M2 4h7M5 8h9M3 12h6",
  approvals: "M8 1.5l5.5 2v4c0 3-2 5.5-5.5 7-3.5-1.5-5.5-4-5.5-7v-4zM5.5 8l2 2 3-3.5",
  hooks: "M11 4.5a1.5 1.5 0 1 0 0-3 1.5 1.5 0 0 0 0 3v6a3.75 3.75 0 0 1-7.5 0V8l2.5 2",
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

export function Brand(): JSX.Element {
  return (
    <div class="brand">
      <Icon name="hooks" />
      hookline
    </div>
  );
}
