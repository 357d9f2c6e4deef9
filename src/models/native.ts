import { parseOptions } from "../util/mistakes.ts";
import { EndpointOptions, type Provider, resolveEndpoint } from "./endpoint.ts";
import { takesCommonFile } from "./fit/files.ts";
import type { Model } from "./model.ts";
import type { CreateProtocol, Protocol } from "./protocol.ts";
import { providerAt } from "./providers.ts";
import { streamCall } from "./stream.ts";

interface Native extends Provider, Pick<Model, "unusedSettings"> {
  /** The function that users call, for errors in its options. */
  label: string;
  /** The protocol's owner, who is taken to be the provider at a host that is not known. */
  owner: string;
  /** Loaded at the first call, to keep startup light. */
  load(): Promise<{ createProtocol: CreateProtocol }>;
}

/** A model whose protocol hookline speaks itself. */
export function nativeModel(given: EndpointOptions, native: Native): Model {
  const options = parseOptions(EndpointOptions, given, native.label);
  const endpoint = resolveEndpoint(options, native);
  let protocol: Promise<Protocol> | undefined;
  return {
    name: options.model,
    provider: providerAt(endpoint.url) ?? native.owner,
    unusedSettings: native.unusedSettings,
    refusedSettings: (settings) => endpoint.refused.among(settings),
    takesFile: takesCommonFile,
    stream(request) {
      protocol ??= native.load().then(({ createProtocol }) => createProtocol(options, endpoint.url));
      return streamCall(endpoint, protocol, request);
    },
  };
}
