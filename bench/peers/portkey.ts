// Portkey's gateway as it is published, with no guardrail. Each request names the mock as its `custom_host`.
import { Server } from "node:http";
import { BASE_URL } from "./common.ts";

// It would listen on every interface, and has no option for that.
const { listen } = Server.prototype;
Server.prototype.listen = function (port) {
  return listen.call(this, { host: "127.0.0.1", port });
};

// Only its hosted guardrails call its makers, and none is on. This keeps it so in a later version.
const { fetch } = globalThis;
globalThis.fetch = (url, init) =>
  String(url).startsWith(`${BASE_URL}/`) ? fetch(url, init) : Promise.reject(new Error(`${url} is not the mock`));

process.argv.push("--headless", `--port=${process.env.PORT}`);
await import("@portkey-ai/gateway/build/start-server.js");
