import { main } from "./cli/main.ts";

const code = await main(process.argv.slice(2));
// A startup module may hold timers and sockets that would keep the process alive, so it is ended, once its output is out.
process.stdout.write("", () => process.exit(code));
