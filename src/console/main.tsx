import { render } from "preact";
import { App } from "./app.tsx";
import { trackPointer } from "./parts/approval.tsx";

trackPointer();
render(<App />, document.body);
