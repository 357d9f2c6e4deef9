/** Loads a module when it is first asked for, so that a server which never needs it does not pay for it at startup. */
export function lazy<Module>(load: () => Promise<Module>): () => Promise<Module> {
  let loading: Promise<Module> | undefined;
  return () => (loading ??= load());
}
