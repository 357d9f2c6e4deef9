import { render } from "preact";
import { App } from "./app.tsx";
import { trackPointer } from "./pointer.ts";

// A page that Back brings out of the browser's cache would still hold the key of someone who has since signed out.
window.addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

trackPointer();
render(<App />, document.body);
