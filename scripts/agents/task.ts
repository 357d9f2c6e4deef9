// What each client is asked to do, and the file that it does it to.

import { SECRETS } from "../../test/support/secrets.ts";

export const FILE = "settings.txt";

const [address, token, key] = ["ada.lovelace@example.com", SECRETS["github-token"], SECRETS["private-key"]];

/** What the provider must not see. Of the key that is each line but the first and the last, which are no secret. */
export const PRIVATE: Record<string, string[]> = {
  address: [address],
  token: [token],
  key: key.split("\n").slice(1, -1),
};

const contents = (retries: number, note: string) => `# Deployment
owner = ${address}${note}
token = "${token}"
folder = "C:\\new\\café"
retries = ${retries}

${key}
# End
`;

export const BEFORE = contents(3, "");
export const AFTER = contents(5, " (on call)");

export const TURNS = [`Set retries to 5 in ${FILE}.`, "Now note that the owner is on call."];
