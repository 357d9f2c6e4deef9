import { expect, test } from "vitest";
import { redact } from "../../../src/hooks/redact/redact.ts";
import { noise, SECRETS } from "../../support/secrets.ts";
import { run } from "./drive.ts";
import { ENCODED_KEY, HARMLESS, OUTPUTS, VALUES } from "./samples.ts";

const hook = redact({ replacement: "§" });

test.each(Object.entries(OUTPUTS))("replaces only the values in %s", (_, output) => {
  for (const value of VALUES) {
    for (const size of [1, 3, 10_000]) expect(run(hook, output.replaceAll("§", value), size)).toBe(output);
  }
});

test.each([
  ["POSTGRES_PASSWORD=§\n", "postgres"],
  ["DB_PASSWORD=§\n", "p@ss&w0rd;(x!"],
  ["  password: §\n", "swordfish"],
  ["  password: §\n", "Tr0ub4dor&3"],
  ["password = §\n", "Summer.2024!"],
  ["Server=db;Pwd=§;", "hunter"],
  ["app --password § -v", "letmein"],
  ["<password>§</password>", "letmein"],
  ["machine a login b password §", "letmein"],
  ['{"password": "§"}', "x"],
  ['{"password": "§"}', 'a \\"quoted\\" one\\\\'],
  ['passphrase = "§"', "correct horse battery staple"],
  ["my password is §, thanks", "hunter2"],
  ["Authorization: Basic §", btoa("user:pass")],
  ['{"primaryKey": "§"}', `${noise(43)}=`],
  ['{"auth": "§"}', btoa("user:pass")],
  ["data:\n  mode: fast\n  DATABASE: §\nkind: Secret", btoa("letmein")],
  ["db:5432:app:admin:§\n", "letmein"],
  ["https://§@example.com/a.git", noise(40)],
  ["invalid token password=§ given", "letmein"],
  ['{"credentials": "user=a password=§"}', "letmein"],
  ['{"token": "as {\\"password\\": \\"§\\"}"}', "letmein"],
  ["DB_PASSWORD=§\n", "(x9{abc"],
  ["  password: §\n", "admin"],
  ["  password: §\n", "Sup3r.S3cret"],
  ["\x1b[32mpassword\x1b[0m=§", "hunter2"],
  ["ca: §\n", ENCODED_KEY],
])("finds a password that people chose in %j", (place, value) => {
  for (const size of [1, 1000])
    expect(
      run(
        hook,
        place.replace("§", () => value),
        size,
      ),
    ).toBe(place);
});

test("finds an AWS secret key that only its id announces", () => {
  expect(run(hook, `${SECRETS["aws-access-key"]},${noise(40)}\n`, 1)).toBe("§,§\n");
});

test("a value that would make a RegExp backtrack is judged at once", () => {
  expect(run(hook, `key=${"a".repeat(60)}${"aB".repeat(60)}+`)).toBe("key=§");
});

test("a string that its key does not condemn is still searched", () => {
  expect(run(hook, 'user=a password=letmein {"secret": "x"}', 1, "credentials")).toBe(
    'user=a password=§ {"secret": "§"}',
  );
});

test("a number in JSON text becomes a string", () => {
  expect(run(hook, '{"password": 123456, "port": 5432}', 1)).toBe('{"password": "§", "port": 5432}');
});

test.each(HARMLESS)("leaves %j alone", (text) => {
  expect(run(hook, text, 1)).toBe(text);
});
