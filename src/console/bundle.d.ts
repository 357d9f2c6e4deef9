// bundle.js is not committed: scripts/build-console.ts makes it.
export const script: string;
export const stylesheet: string;
