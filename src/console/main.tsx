import { render } from "preact";
import { App } from "./app.tsx";
import { trackPointer } from "./pointer.ts";

trackPointer();
render(<App />, document.body);
