import { createHash } from "node:crypto";

const UPPER = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
const MIXED = `${UPPER}abcdefghijklmnopqrstuvwxyz`;

/** The same random-looking characters for the same seed. */
export function noise(length: number, seed = "", alphabet = MIXED): string {
  const bytes = createHash("shake256", { outputLength: length }).update(seed).digest();
  return Array.from(bytes, (byte) => alphabet[byte % alphabet.length]).join("");
}

const key = (prefix: string, length: number, alphabet?: string) => prefix + noise(length, prefix, alphabet);
const armour = (edge: string) => `-----${edge} RSA PRIVATE KEY-----`;

/** A made-up key for each rule that knows one by its own shape. Built here so that scanners find nothing. */
export const SECRETS = {
  "private-key": [armour("BEGIN"), noise(64, "1"), noise(64, "2"), `${noise(22, "3")}==`, armour("END")].join("\n"),
  jwt: [key("eyJ", 33), key("eyJ", 216), noise(43, "signature")].join("."),
  "anthropic-key": key("sk-ant-api03-", 95),
  "openai-key": key("sk-proj-", 120),
  "aws-access-key": key("AKIA", 16, UPPER),
  "github-token": key("ghp_", 36),
  "gitlab-token": key("glpat-", 20),
  "slack-token": key("xoxb-1234-", 24),
  "stripe-key": key("sk_live_", 24),
  "google-key": key("AIza", 35),
  "sendgrid-key": key("SG.", 22) + key(".", 43),
  "registry-token": key("npm_", 36),
  "service-token": key("hf_", 34),
};
