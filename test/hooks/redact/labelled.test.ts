import { expect, test } from "vitest";
import { redact } from "../../../src/builtins/redact/redact.ts";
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
  ["DB_PASSWORD=§\n", 'Xk7q""Pz93'],
  ["DB_PASSWORD=§\n", 'Xk7q"\\-Pz93'],
  ['{"output":"DB_PASSWORD=§\\n"}', 'Xk7q\\"\\"\\\\Pz93'],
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
  ['{"data": {"mode": "", "DATABASE": "§"}}', btoa("letmein")],
  ["kind: Secret\ndata:\n  SEED: §\n", btoa("\x80\x81\x82\x83\x84\x85")],
  ['<property name="db.password">§</property>', "letmein"],
  ['<wsse:Password Type="PasswordText">§</wsse:Password>', "letmein"],
  ['apiToken <- "§"', "letmein"],
  ["Uid=a;Pwd={§};", "let;me;in"],
  ["sqlcmd -U sa -P § -Q x", "letmein"],
  ["ldapsearch -x -w § -b x", "letmein"],
  ["smbclient -U ada%§ //host/share", "letmein"],
  ["snmp-server community § RO", "letmein"],
  ["db:6432:app:admin:§\n", "letmein"],
  ['DSN="app:§@tcp(db)/app"', "letmein"],
  ["postgres://app:§@db/app", "let/me+in=="],
  ["A temporary password is generated for root@localhost: §\n", "hunter2"],
  ["root:$6$§:19000:0", `${noise(8)}$${noise(86)}`],
  ['{"kty": "EC", "d": "§"}', noise(43)],
  ["token: §\n", "QPQunTtuoYXw"],
  ["password: § # production", "correct-horse-battery"],
  ["api_key    §\n", "hunter2-prod"],
  ["PASSWORD_ADMIN=§\n", "Summer2024x"],
  ["STRIPE_KEY=§\n", "Summer#2024x"],
  ["DB_PASSWORD=§\n", "\\Summer2024"],
  ["DB_PASSWORD=§\n", 'Summer"\\2024'],
  ["postgres://app:§@db/app", 'Sum"mer\\2024'],
  ["     9→  - name: DB_PASSWORD\n    10→    value: §\n", "letmein"],
  ["L9: password: |\nL10:   §\n", "letmein"],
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

test.each([
  '{"password": "Password must be 8 characters"}',
  "Uid={user};Pwd={password};",
  "ldapsearch -x -W -b dc=example",
  "http://localhost:4873/pkg@next",
  '{"url":"http://db:5432","owner":"a@b"}',
  'connect("amqp://app:"+password+"@db")',
  "$token = \\Illuminate\\Support\\Str::random(60);",
  "$secret = \\bin2hex(random_bytes(16));",
  "password: \\x1b[31mInvalid",
  "PASSWORD_ENCRYPTION=scram-sha-256",
  ...HARMLESS,
])("leaves %j alone", (text) => {
  expect(run(hook, text, 1)).toBe(text);
});
