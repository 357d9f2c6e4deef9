import { render } from "preact";
import { App } from "./app.tsx";
import { watchAim } from "./approvals/aim.ts";

watchAim();
render(<App />, document.body);
