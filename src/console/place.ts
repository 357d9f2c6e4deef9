import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { randomKey } from "../client/client.ts";
import type { Route } from "./route.ts";

/** By entry in the browser's history: how far down the view was, and the link by which it was left. */
const places = new Map<string, { top: number; link?: string | null }>();

/** The browser restores only the window's scroll, and here it is `main` that scrolls. */
export function usePlace(main: RefObject<HTMLElement | null>, route: Route): void {
  useLayoutEffect(() => {
    const view = main.current;
    if (!view) return;
    if (!history.state) history.replaceState(randomKey(), "");
    const entry: string = history.state;
    const place = places.get(entry) ?? { top: 0 };
    places.set(entry, place);

    // The next Tab goes into the new view, unless the view has put the focus somewhere itself.
    const link = [...view.querySelectorAll("a")].find((a) => a.getAttribute("href") === place.link);
    if (link || !view.contains(document.activeElement)) (link ?? view).focus({ preventScroll: true });
    view.scrollTo(0, place.top);

    const note = ({ type, target }: Event) => {
      if (history.state !== entry) return;
      place.top = view.scrollTop;
      if (type === "click") place.link = (target as Element).closest("a")?.getAttribute("href");
    };
    for (const type of ["scroll", "click"]) view.addEventListener(type, note);
    return () => {
      for (const type of ["scroll", "click"]) view.removeEventListener(type, note);
    };
  }, [route]);
}
