import { render } from "preact";

render(<h1>hookline</h1>, document.body);
