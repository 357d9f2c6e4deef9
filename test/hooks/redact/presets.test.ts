import { expect, test } from "vitest";
import { redact } from "../../../src/builtins/redact/redact.ts";
import { noise, SECRETS } from "../../support/secrets.ts";
import { open, run } from "./drive.ts";

const both = redact({ presets: ["secrets", "pii"], replacement: (rule) => `<${rule}>` });
const PLACES = [
  "§",
  "KEY=§\n",
  "Bearer § ok",
  '{"a":"x\\n§"}',
  "/?k=§&x",
  "k%3D§",
  "\x1b[32m§\x1b[0m",
  "鍵は§です",
  "It is §.",
];

test.each(Object.entries(SECRETS))("finds a whole %s wherever it turns up", (rule, secret) => {
  for (const place of PLACES) {
    for (const size of [1, 5, 1000]) {
      expect(run(both, place.replace("§", secret), size)).toBe(place.replace("§", `<${rule}>`));
    }
  }
});

test.each([
  ["url-password", "postgres://admin:§@localhost:5432/app", `p@${noise(9)}`],
  ["aws-secret-key", '"SecretAccessKey": "§"', noise(40)],
  ["azure-key", "AccountKey=§;", `${noise(86)}==`],
  ["slack-webhook", "https://hooks.slack.com/services/§ ", `T01/B01/${noise(24)}`],
  ["private-key", '{"key":"§\\n"}', SECRETS["private-key"].replaceAll("\n", "\\n")],
  ["private-key", "It never ends: §", SECRETS["private-key"].slice(0, 120)],
  ["email", "Write to §.", "josé.o'neil+x@mail.example.com"],
  ["phone", "Call §.", "(415) 555-0132"],
  ["phone", "Call § (415 is the area).", "+1 415 555 0132"],
  ["phone", "Call §.", "+44 20 7946 0958"],
  ...[
    "020 7946 0958",
    "07700 900123",
    "01 23 45 67 89",
    "030/1234567",
    "(02) 9876 5432",
    "06-12345678",
    "+46 (0)8 123 456 78",
    "+33.1.23.45.67.89",
    "001-415-555-0132x1234",
    "(415)555-0132 ext. 12",
  ].map((number) => ["phone", "Hers is §, I think.", number]),
  ["phone", "Phone: §\n", "9498777106"],
  ["phone", "Please call me at §.", "467 3395"],
  ["email", "'§'", "a_b@example.co.uk"],
  ["payment-card", "Pay § 123", "4111 1111 1111 1111"],
  ["payment-card", "Pay §.", "378282246310005"],
  ["iban", "To § NOW", "GB82 WEST 1234 5698 7654 32"],
  ["us-ssn", "SSN §.", "123-45-6789"],
])("finds %s in %j", (rule, place, secret) => {
  for (const size of [1, 1000])
    expect(run(both, place.replace("§", secret), size)).toBe(place.replace("§", `<${rule}>`));
});

test.each([
  "const task = await risk-assessment-for-internationalization(sk-learn-is-a-library);",
  `commit ${noise(40, "", "0123456789abcdef")} sha256:${noise(64, "", "0123456789abcdef")}`,
  "550e8400-e29b-41d4-a716-446655440000 41111111-4111-1111-1111-111111111111",
  "v1.22.333 react@18.2.0 icon@2x.png 192.168.100.200 http://localhost:8080/a@b",
  "2024-01-15T10:30:00+01:00 15/01/2024 1705314600000 20240115103000",
  "$1,234,567.89 +1234567.89 0.4111111111111111 100 200 3000",
  "git@github.com:a/b.git pkg@1.0.0-beta.rc getty@tty1.service logo@dark.png ssh root@db.example.com",
  "01.02.2024 10:30 05-12-2024 11 00 11 22 33 44 55 66 02134-1234 010.001.002.003 0.123456789 (2019) 123-145",
  "4111 1111 1111 1112 GB83 WEST 1234 5698 7654 32",
  `It starts with ${SECRETS["private-key"].split("\n")[0]} and then has the key in it.`,
])("leaves %j alone", (text) => {
  expect(run(both, text, 1)).toBe(text);
});

test.each(["a", "A", "AKIA", "AIza", "eyJ", "4", "sk-", "a@", "1 ", "-----BEGIN "])(
  "neither holds nor replaces a long run of %j",
  (unit) => {
    const text = unit.repeat(40_000 / unit.length);
    expect(text.length - open(both).push(text).length).toBeLessThan(70);
    expect(run(both, text, 3)).toBe(text);
  },
);

test.each([
  ["hvs.", 90],
  ["ABSK", 120],
  ["glsa_", 41],
  ["lin_api_", 40],
  ["ntn_", 46],
  ["tskey-auth-", 45],
  ["vcp_", 56],
  ["ops_eyJ", 260],
  ["dp.st.prd.", 43],
  ["s.", 24],
  ["secret_", 43],
])("finds a token that begins with %s", (prefix, length) => {
  const text = `Use ${prefix}${noise(length, prefix)}.`;
  for (const size of [1, 1000]) expect(run(both, text, size)).toBe("Use <service-token>.");
});

test.each(["key-", "secret_", "s.", "sk-", "eyJ1-", "glpat-x "])("a near miss such as %j hides no token", (start) => {
  for (const secret of [SECRETS["github-token"], SECRETS["private-key"]]) {
    expect(run(both, start + secret, 1)).not.toContain(secret.slice(32, 40));
  }
});

test("addresses are found among long stretches that have none", () => {
  const place = [0, 1, 12, 13, 40, 300].map((words) => `${"word ".repeat(words)}(§)`).join(" ");
  for (const size of [1, 65, 97, 10_000]) {
    expect(run(both, place.replaceAll("§", "a.b@example.com"), size)).toBe(place.replaceAll("§", "<email>"));
  }
});

test("secrets holds far less than a character of prose on average", () => {
  const prose = "Thanks for waiting. I checked the order, and she says it ships today; expect a good delivery soon.";
  const filter = open(redact());
  let released = 0;
  let held = 0;
  for (const [i, character] of [...prose].entries()) {
    released += filter.push(character).length;
    held += i + 1 - released;
  }
  expect(held / prose.length).toBeLessThan(0.5);
});
