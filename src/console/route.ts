import { useLayoutEffect, useState } from "preact/hooks";

/** `#/runs/run_1?status=failed`. Being in the fragment, it needs nothing of the server and survives any prefix. */
export interface Route {
  view: string;
  id: string | undefined;
  query: Record<string, string | undefined>;
}

export function href(view: string, id?: string, query: Route["query"] = {}): string {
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

export function newThreadId(): string {
  return `chat_${Array.from(crypto.getRandomValues(new Uint32Array(2)), (word) => word.toString(36)).join("")}`;
}

function readRoute(): Route {
  const [, view, id, search] = /^#\/([^/?]+)\/?([^?]+)?\??(.*)$/.exec(location.hash) ?? [];
  if (view && (id || view !== "chat")) return { view, id, query: Object.fromEntries(new URLSearchParams(search)) };
  // A chat has its thread in the address before its first message, so a reload at any moment finds it again.
  history.replaceState(null, "", href("chat", newThreadId()));
  return readRoute();
}
