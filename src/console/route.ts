import type { RefObject } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { randomKey } from "../client/client.ts";

/**
 * An address such as `#/runs/run_1?status=failed`. It is in the fragment, so it needs no server route and works under
 * any prefix.
 */
export interface Route {
  view: string;
  id: string | undefined;
  query: Query;
}

export type Query = Record<string, string | undefined>;

export function href(view: string, id?: string, query: Query = {}): string {
  const search = new URLSearchParams(Object.entries(query).filter((entry): entry is [string, string] => !!entry[1]));
  return `#/${view}${id ? `/${id}` : ""}${search.size > 0 ? `?${search}` : ""}`;
}

export function useRoute(): Route {
  const [route, setRoute] = useState(readRoute);
  useLayoutEffect(() => {
    const update = () => setRoute(readRoute());
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}

function newThreadId(): string {
  return `chat_${Array.from(crypto.getRandomValues(new Uint32Array(2)), (word) => word.toString(36)).join("")}`;
}

function readRoute(): Route {
  const [, view, id, search] = /^#\/([^/?]+)\/?([^?]+)?\??(.*)$/.exec(location.hash) ?? [];
  if (view && (id || view !== "chat")) return { view, id, query: Object.fromEntries(new URLSearchParams(search)) };
  // A chat has its thread in the address before its first message, so a reload at any moment finds it again.
  history.replaceState(null, "", href("chat", newThreadId()));
  return readRoute();
}

/** For each entry in the browser's history: how far the view was scrolled, and the link that was followed from it. */
const positions = new Map<string, { top: number; link?: string | null }>();

/**
 * Restores scroll and focus on Back. The browser restores only the window's scroll, and here `main` is what scrolls.
 */
export function useScrollRestoration(main: RefObject<HTMLElement | null>, route: Route): void {
  useLayoutEffect(() => {
    const view = main.current;
    if (!view) return;
    if (!history.state) history.replaceState(randomKey(), "");
    const entry: string = history.state;
    const position = positions.get(entry) ?? { top: 0 };
    positions.set(entry, position);

    // The next Tab goes into the new view, unless the view has put the focus somewhere itself.
    const link = [...view.querySelectorAll("a")].find((a) => a.getAttribute("href") === position.link);
    if (link || !view.contains(document.activeElement)) (link ?? view).focus({ preventScroll: true });
    view.scrollTo(0, position.top);

    const savePosition = ({ type, target }: Event) => {
      if (history.state !== entry) return;
      position.top = view.scrollTop;
      if (type === "click") position.link = (target as Element).closest("a")?.getAttribute("href");
    };
    for (const type of ["scroll", "click"]) view.addEventListener(type, savePosition);
    return () => {
      for (const type of ["scroll", "click"]) view.removeEventListener(type, savePosition);
    };
  }, [route]);
}
