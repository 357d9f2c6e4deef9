import type { Rule } from "./automaton.ts";
import { isIban, passesLuhn } from "./checksums.ts";
import { compilePattern } from "./compile.ts";

/** Not inside a word, though it may follow an escape that ends like one: `\n`, `\u003d`, `%3D` or a terminal colour. */
const WORD_START = /(?<=^|[^A-Za-z\d]|\\[nrt]|(?:%|\\u00)[\dA-Fa-f]{2}|\[[\d;]{0,12}m)/;
/** For rules that can begin with any digit, which would otherwise have to look back from every digit of a number. */
const PLAIN_START = /(?<=^|[^A-Za-z\d]|\\[nrt])/;
const WORD_END = /(?![A-Za-z\d])/;

/** Not a part of a decimal, a version or a UUID. */
const NUMBER_START = join(PLAIN_START, /(?<!\d[.-]|[\dA-Fa-f]{4}-)/);
const NUMBER_END = /(?![A-Za-z\d]|[.-]\d)/;

const PEM_LABEL = /(?:[A-Z\d]{1,12} ){0,3}PRIVATE KEY(?: BLOCK)?-----/;

function join(...parts: RegExp[]): RegExp {
  return new RegExp(parts.map(({ source }) => `(?:${source})`).join(""));
}

function token(name: string, ...parts: RegExp[]): Rule {
  return compilePattern(name, join(WORD_START, ...parts));
}

function secrets(): Rule[] {
  return [
    compilePattern(
      "private-key",
      join(
        /-----BEGIN /,
        PEM_LABEL,
        // A line break or base64 follows the header of a key, and not a mention of the header in a sentence.
        /[A-Za-z\d]|[ \t"',+]{0,8}[\r\n\\]|[\s\S]{1,16}?[A-Za-z\d+/]{16}/,
        /[\s\S]*?/,
        new RegExp(`-----END ${PEM_LABEL.source}|$`),
      ),
    ),
    // A header soon has something other than a letter in it. An encrypted token has five parts, the second maybe empty.
    token("jwt", /eyJ[A-Za-z]{0,128}(?:[\d_-][\w-]*)?/, /\.\.?[\w-]{2,}(?:\.[\w-]+(?:\.[\w-]{8,}){0,2})?/),
    token("anthropic-key", /sk-ant-[\w-]{16,}/),
    // Many services copy this prefix. An unbroken run tells their keys from a hyphenated name.
    token("openai-key", /sk-(?:(?:proj|svcacct|admin)-[\w-]{16}|[\w-]{0,32}[A-Za-z\d]{16})[\w-]*/),
    token("aws-access-key", /A(?:KIA|SIA|BIA|CCA)[A-Z\d]{16}/, WORD_END),
    compilePattern("aws-secret-key", /(?<=secret[_ ]?access[_ ]?key[\\"' ]{0,4}[:= ][\\"' ]{0,4})[a-z\d+/]{40}/i),
    token("github-token", /gh[opsru]_[A-Za-z\d]{20,}|github_pat_\w{22,}/),
    token("gitlab-token", /gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}/),
    token("slack-token", /(?:xox[abeprs]|xapp)-\d[A-Za-z\d-]{9,}/),
    compilePattern("slack-webhook", /(?<=hooks\.slack\.com\/services\/)[A-Za-z\d/]{20,128}/),
    token("stripe-key", /(?:[rs]k_(?:live|test)|whsec)_[A-Za-z\d]{16,}/),
    token("google-key", /AIza[\w-]{35,64}(?![\w-])|(?:ya29\.(?:c\.)?|GOCSPX-)[\w-]{20,}/),
    compilePattern("azure-key", /(?<=(?:Account|SharedAccess)Key=)[A-Za-z\d+/]{40,88}={0,2}/),
    token("sendgrid-key", /SG\.[\w-]{22}\.[\w-]{43,}/),
    token("registry-token", /npm_[A-Za-z\d]{36,}|(?:pypi-AgE|dckr_pat_)[\w-]{24,}/),
    token("service-token", /(?:hf_|gsk_|r8_|xai-|pplx-|do[opr]_v1_|shp(?:at|ca|pa|ss)_)[A-Za-z\d]{30,}/),
    compilePattern("url-password", /(?<=:\/\/[^\s:/"]{0,128}:)[^\s/"`<>{}]{1,256}(?=@)/),
  ];
}

function pii(): Rule[] {
  return [
    // The 64 characters that a mailbox's name may have are what limits the hold on a run of letters.
    compilePattern(
      "email",
      join(
        PLAIN_START,
        /(?<![À-ɏ])(?!(?<=\\)[nrt])[A-Za-z\dÀ-ɏ][\wÀ-ɏ.%+'-]{0,63}/,
        /@(?!\dx\.)(?:[A-Za-z\dÀ-ɏ-]{1,63}\.){1,6}[A-Za-z]{2,24}/,
      ),
    ),
    compilePattern(
      "payment-card",
      join(
        NUMBER_START,
        /2[2-7]\d\d|[3-6]\d{3}/,
        /\d{9,15}|(?:[ -]\d{4}){3}(?:[ -]\d{3})?|(?:[ -]\d{4}){2}[ -]\d{1,3}|[ -]\d{6}[ -]\d{4,5}/,
        NUMBER_END,
      ),
      passesLuhn,
    ),
    compilePattern("iban", join(PLAIN_START, /[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?/, WORD_END), isIban),
    compilePattern("us-ssn", join(NUMBER_START, /(?!000|666)\d{3}-(?!00)\d\d-(?!0000)\d{4}/, NUMBER_END)),
    compilePattern(
      "phone",
      join(
        NUMBER_START,
        /\+[1-9](?:[ ()-]{0,2}\d){4}(?:[ )-]{0,2}\d){4,10}|(?:\+?1[ .-]?)?(?:\(\d{3}\) ?\d{3}[ .-]|\d{3}[.-]\d{3}[.-]|[2-9]\d\d [2-9]\d\d[ -])\d{4}/,
        NUMBER_END,
      ),
    ),
  ];
}

/** Functions, so that a preset costs nothing unless it is used. */
export const PRESETS: Record<"secrets" | "pii", () => Rule[]> = { secrets, pii };
