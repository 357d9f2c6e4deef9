import { main } from "./cli/main.ts";

const code = await main(process.argv.slice(2));
// A startup module may hold timers and sockets that keep the process alive, so it exits as soon as stdout is flushed.
process.stdout.write("", () => process.exit(code));
