import type { Rule } from "../automaton.ts";
import { compileLead, compilePattern } from "../compile.ts";
import { looksRandom } from "./judges.ts";
import { either, join, oneOf, WORD_END, WORD_START } from "./parts.ts";

const PEM_LABEL = /(?:[A-Z\d]{1,12} ){0,3}PRIVATE KEY(?: BLOCK)?-----/;
const JWT_HEADER = /eyJ[A-Za-z]{0,128}(?:[\d_-][\w-]*)?|e[wy][A-Z\do][A-Za-z\d]{16,64}(?=\.e[wy])/;

// The services' tokens, by the characters that follow the prefix. Sharing a few shapes keeps the DFA small.

const BEFORE_LETTERS_AND_DIGITS = String.raw`
  hf_ api_org_ gsk_ r8_ xai- pplx- do[opr]_v1_ shp(?:at|ca|pa|ss)_ csk- fw_ tvly-(?:dev-|prod-)? jina_ esecret_
  p8e- AKCp cmVmd CLOJARS_ clojars_ dp\.(?:pt|ct|sa|said|scim|audit)\. dp\.st\.(?:[\w-]+\.)? EZ[AT]K ico-
  s-s4t2(?:ud|af)- lin_(?:api|oauth)_ ntn_ pn[ub]_ pul- rdme_ rubygems_ sntry[ua]_ shippo_(?:live|test)_
  sq[uap]_ sbp_(?:v0_|oauth_)? nf[pcoub]_ vc[piark]_ bk(?:ua|ct|a[art])_ napi_ rnd_ ph[xs]_ NR(?:AK|AA|RA)- tr_(?:dev|prod)_
  (?:live|test)_pub_ pubkey- waka_ dd(?:api|app|pat)_ cf(?:k|ut|at)_ rpa_ apify_api_ sk_prod_ rk_prod_ oy2`;

const BEFORE_BASE64URL = String.raw`
  hv[sbr]\. tskey-[a-z]+- glsa_ ATATT3 ATCTT3 ATBB BBDC- HRKU- PMAK- PMAT- xkeysib- xsmtpsib- fio-u- fo1_ figd_ tfp_
  duffel_(?:test|live)_ dnkey- sha256~ sgp_ sq0(?:atp|csp)- tk-us- NRI[IQ]- GR1348941 CCIPAT_ CFPAT- nvapi- lsv2_(?:pt|sk)_
  pcsk_ sb_secret_ tgp_v1_ wandb_v1_ pdl_(?:live|sdbx)_apikey_ pat-(?:na|eu)\d- access-(?:sandbox|development|production)-
  AQVN y[01]_A AGE-SECRET-KEY-(?:PQ-)?1 FLW(?:SEC|PUB)K(?:_TEST)?- v1\.0-[a-f\d]{24}- dt0[cs]\d\d\.[A-Za-z\d]+\.`;

const BEFORE_BASE64 = String.raw`
  ops_eyJ ABSK bedrock-api-key- glc_ eyJrIjoi fm(?:1[ar]|2)_ sntrys_ ZXlK[a-zA-Z\d]{4} eyJhdXRocyI eyJwYXlsb2Fk
  IQoJb3JpZ2lu FwoGZXIvYXdz
  cG9zdGdyZX bXlzcWw6Ly bW9uZ29kY cmVkaXM6Ly YW1xcDovL`;

/** Prefixes that ordinary names have too, so what follows must look random. */
const AMBIGUOUS = either(
  /(?:secret_|key-|re_[A-Za-z\d]{8}_|sk_|live_|[sb]\.|AVNS_|npg_)[A-Za-z\d]{24,}/,
  /(?:EAA[A-Z]|sl\.(?:u\.)?[AB]|1\/\/0|t1\.9|dapi|LTAI|AKID)[\w-]{20,}|LTAI[A-Za-z\d]{12,}/,
);

const OTHER_SHAPES = either(
  /A3-[A-Z\d]{6}-[A-Z\d]{5,11}(?:-[A-Z\d]{5}){3,4}/,
  /pscale_(?:tkn|oauth|pw)_[\w=.-]{30,}[\w=]/,
  /pat[A-Za-z\d]{14}\.[a-f\d]{64}/,
  /[ps]at\.[\w-]{22}\.[A-Za-z\d]{24}\.[A-Za-z\d]{20,}/,
  /(?:sc|ext|scauth|authress)_[A-Za-z\d]+\.[A-Za-z\d]{4,6}\.acc[_-][A-Za-z\d-]+\.[\w+/=-]{30,}/,
  /(?:dapi|dose)[a-f\d]{32}(?:-\d)?/,
  /sm_[aps]at_[A-Za-z\d]{16,}|NRJS-[a-f\d]{19}|FLWSECK_TEST-?[A-Za-z\d]{12}|LTAI[A-Za-z\d]{20,}/,
  join(/SK[\dA-Fa-f]{32}|API-[A-Z\d]{26,32}|4b1d[A-Za-z\d]{0,12}[G-Zg-z][A-Za-z\d]{25,37}/, WORD_END),
);

/** Secrets that are known by their own shape, or by the URL that they are a part of. */
export function tokenRules(): Rule[] {
  const wordStart = compileLead(WORD_START);
  const token = (name: string, ...parts: RegExp[]) =>
    compilePattern(name, join(...parts), { lead: wordStart, overlap: "covers" });
  const after = (name: string, lead: RegExp, pattern: RegExp) =>
    compilePattern(name, pattern, { lead: compileLead(lead) });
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
    // The same header in base64, as in a kubeconfig: with no algorithm, and for RSA, EC, DSA, OpenSSH and ENCRYPTED.
    token(
      "private-key",
      /LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJ|FQyBQUklW|EU0EgUFJJ|PUEVOU1NI|FTkNSWVBU)[A-Za-z\d+/]+={0,2}/,
    ),
    // A header soon has something other than a letter in it. An encrypted token has five parts, the second maybe empty.
    // It covers nothing, since a header has no greatest length and could hide any token.
    compilePattern("jwt", join(JWT_HEADER, /\.\.?[\w-]{2,}(?:\.[\w-]+(?:\.[\w-]{8,}){0,2})?/), {
      lead: wordStart,
      overlap: "yields",
    }),
    token("anthropic-key", /sk-ant-[\w-]{16,}/),
    // Many services copy this prefix. An unbroken run tells their keys from a hyphenated name.
    token("openai-key", /sk-(?:(?:proj|svcacct|admin)-[\w-]{16,}|(?:[\w-]{0,31}[_-])?[A-Za-z\d]{16,}[\w-]*)/),
    token("aws-access-key", /A(?:KIA|SIA|BIA|CCA|3T[A-Z\d])[A-Z\d]{16}/, WORD_END),
    token("github-token", /gh[opsru]_[A-Za-z\d]{20,}|github_pat_\w{22,}/),
    token(
      "gitlab-token",
      /gl(?:pat|dt|rtr?|ptt|cbt|oas|ffct|ft|imt|agent|soat|wt)-[\w-]{20,}/,
      /(?:\.[a-z\d]{2}\.?[a-z\d]{7,9})?/,
    ),
    token("slack-token", /(?:xoxe\.)?(?:xox[abeoprscd]|xapp)-\d[A-Za-z\d-]{9,}|xox[ard]-[A-Za-z\d%]{8,}/),
    after("slack-webhook", /hooks\.slack\.com\/(?:services|workflows|triggers)\//, /[A-Za-z\d+/]{20,}/),
    after(
      "webhook",
      /discord(?:app)?\.com\/api\/webhooks\/\d+\/|\.office\.com\/webhook(?:b2)?\/|hooks\.zapier\.com\/hooks\/catch\//,
      /[\w@/-]{12,}/,
    ),
    token("stripe-key", /(?:[rs]k_(?:live|test|prod)|whsec)_[A-Za-z\d]{10,}/),
    token("google-key", /AIza[\w-]{35,64}(?![\w-])|(?:ya29\.(?:c\.)?|GOCSPX-)[\w-]{20,}/),
    after("azure-key", /(?:Account|SharedAccess)Key=/, /[A-Za-z\d+/]{40,88}={0,2}/),
    token("sendgrid-key", /SG\.[\w=.-]{65,}[\w=-]/),
    token("registry-token", /npm_[A-Za-z\d]{36,}|(?:pypi-AgE|dckr_[po]at_)[\w-]{24,}/),
    token(
      "service-token",
      either(
        join(oneOf(BEFORE_LETTERS_AND_DIGITS), /[A-Za-z\d]{24,}/),
        join(oneOf(BEFORE_BASE64URL), /[\w=-]{20,}/),
        join(oneOf(BEFORE_BASE64), /[\w+/=-]{24,}/),
        OTHER_SHAPES,
      ),
    ),
    compilePattern("service-token", AMBIGUOUS, {
      lead: wordStart,
      overlap: "yields",
      keep: ({ text }) => looksRandom(text.slice(2)),
    }),
    // The salt and hash of crypt(3), as in /etc/shadow and .htpasswd.
    after("password-hash", /\$(?:[156y]|2[abxy]|apr1|argon2(?:id?|d))\$/, /[\w.$/+=,]{28,}/),
    // A token in place of the user, as git and Sentry take one.
    after("url-password", /https?:\/\//, /[A-Za-z\d]{24,128}(?=@|:x-oauth-basic@)/),
    // These are known by a mark in the middle. What comes before it is an id, and holding it would hold every word.
    after("service-token", /\.atlasv1\./, /[\w=-]{40,}/),
    after("service-token", /\d:/, /AA[\w-]{32,}/),
    compilePattern("service-token", /(?<=\d{15}[|%])[\w-]{27,}|(?<=_)[A-Za-z\d]{29}_mmk/, { overlap: "yields" }),
    after("azure-key", /\d/, /Q~[\w~.-]{30,}[\w~-]/),
  ];
}
