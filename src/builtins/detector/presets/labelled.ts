import { KEY_LINE } from "../../../kit.ts";
import type { Rule } from "../automaton.ts";
import { compileLead, compilePattern } from "../compile.ts";
import {
  isCookie,
  isCredential,
  isLiteral,
  isOdbcPassword,
  isRandomKey,
  isSecret,
  isSecretData,
  isUrlPassword,
  looksRandom,
} from "./judges.ts";
import { anyCase, either, join, LINE_NUMBER, oneOf, optional, repeated } from "./parts.ts";

/** Stands for the opening quote of a string that has been decoded, and so runs to the end. It is a noncharacter. */
export const WHOLE_STRING = "\ufdd0";

/**
 * Secrets that have no shape of their own, and are known by what comes before them. The patterns are put together in
 * this function, so that importing it costs nothing.
 */
export function labelledRules(): Rule[] {
  // Labels, by how surely a secret follows. Each is the end of a name, so `DB_PASSWORD` and `dbPassword` both count.

  const VARIANT =
    /(?:[_.-]?(?:\d|prod(?:uction)?|dev|staging|live|test|old|new|base|value|string|plain|data|hash|b64|base64))?/;
  const PASSWORD =
    /pass(?:word|wd|phrase|code)|(?<![a-z])(?:pass|pwd)|(?<![a-z\d])pw|(?:db|require|bind|root|store|key|ssh)(?:pass|pw)|masterauth/;
  const SECRET = either(
    PASSWORD,
    /secret|(?:api|secret|access|private|master|encryption|signing|license|app|auth|client|account|shared|subscription)[ _.-]?key/,
    /_auth|(?<![a-z])psk|securestring/,
  );
  const TOKEN = /token|credentials?|(?<![a-z])(?:creds|pat)/;
  const SERVICE = oneOf(`
    adafruit adobe airtable algolia alibaba artifactory asana atlassian beamer bitbucket bittrex cloudflare codecov
    cohere coinbase confluence confluent contentful datadog discord droneci dropbox etsy facebook fastly finicity
    finnhub flickr freshbooks gitter gocardless heroku hubspot intercom jfrog jira kraken kucoin launchdarkly linear
    linked_?in looker mailchimp mailgun mapbox mattermost meraki message_?bird netlify new_?relic nytimes okta plaid
    private_?ai rapidapi sendbird sentry snyk sonar squarespace sumo(?:logic)? telegram travis(?:ci)? twilio twitch
    twitter typeform yandex zendesk (?<![a-z])lob contribsys__com`);
  const HINT = either(
    /(?:key|token|secret|password)s?(?:[_.-]?(?:\d|[a-z]\b))?|auth(?:orization)?|signature|salt|pepper|(?<![a-z])(?:sig|hmac|dsn|api)/,
    /(?:secret|password|token|api_?key)[_.-](?!id|arn|name|hash|sha|ver|ref|uid|uuid|file|path|addr|acc)[a-z_]+|(?:sess(?:ion)?id|[_.]session|\.sid)/,
    join(SERVICE, /(?:[_.-]?(?:(?:client|access|user[_.-]?api|api)[_.-]?id|login))?/),
  );

  // What stands between a label and its value.

  const QUOTE = /\\*["'`]/;
  const OPENING = /[bru@]?\\*["'`]|"""|'''|\ufdd0/;
  const CLOSING = /(?:\\*["'`]\]?|\*\*|.\[[\d;]*m)?/;
  const BREAK = /(?:\s|\\[nrt])*/;
  /** A coding agent reads a file with a number before each line. */
  const NUMBERED_BREAK = join(BREAK, optional(join(LINE_NUMBER, BREAK)));
  const ASSIGNS = either(
    /[ \t]*(?::{0,3}=|[?.]=|=>|<-|:(?:\*\*)?)[ \t]*/,
    /:? ?&?str(?:ing)?\?? *= */,
    join(/: *[|>][+-]?(?:\r?\n|\\n)/, optional(join(/ */, LINE_NUMBER)), /[ \t]+/),
    /(?: is generated)? for (?:user )?[\w@'.-]+: /,
    // Terraform's plans, and the fallback of a variable.
    / *= "[^"\n]*" -> | (?:\|\||\?\?) /,
  );
  /** From the name of a pair to its value, in JSON, YAML or XML, maybe past one other field. */
  const PAIR = join(
    CLOSING,
    /(?:<\/(?:key|name)>|,|\\*"?: ?\{)?/,
    NUMBERED_BREAK,
    optional(join(optional(QUOTE), /type|permissions|sensitive/, CLOSING, /: ?[\w"\\]+,?/, NUMBERED_BREAK)),
    either(join(optional(QUOTE), /(?:parameter|option)?value/, CLOSING, / *[:=] */), /<(?:value|string)>/),
  );
  /** The label is the element's name, maybe with an attribute after it, or the value of its last attribute. */
  const ELEMENT = join(/(?:\\*"| [\w:]+=\\*"[^"\s]*")?>/, BREAK, /(?:<!\[CDATA\[)?/);

  const ASSIGNED = either(join(either(join(CLOSING, ASSIGNS), PAIR), optional(OPENING)), ELEMENT);
  /** As in a sentence, a table or a command line, or the next string of a call or an array. */
  const SPACED = either(
    join(/(?: is:?| was)?[ \t]+|[ \t]*[|│][ \t]*|:[ \t]*\r?\n[ \t]*/, optional(QUOTE)),
    join(QUOTE, /,/, BREAK, QUOTE),
  );

  // Values. Each ends before its closing quote, so JSON stays JSON.

  const IN_QUOTES = [
    /(?<=\ufdd0)[\s\S]+/,
    /(?<=[^\\]\\{3}")(?:[^"\\\r\n]|\\{4}(?:\\{4}|\\{3}"|[^"\\]))+|(?<=\\\\")[^"\\\r\n]+/,
    /(?<=[^\\]\\")(?:[^"\\\r\n]|\\[^"\\]|\\\\(?:\\.|[^"\\]))+/,
    /(?<=[^\\]")(?:[^"\\\r\n]|\\.)+/,
    /(?<=')(?:[^'"\\\r\n]|\\[^'n]|(?<!')"(?![,}\]\s]))+/,
    /(?<=`)[^`"\r\n]+/,
  ];
  /**
   * Quotes with more of the value directly after them close no string. They may open one, as after `,` or `f`. The
   * lookahead spares every other character the lookbehind, which would take it off the DFA's fast path.
   */
  const INNER_QUOTE =
    /(?=[\\"])(?<![,;:=>+([{]|[\s=:(](?:[bfruFL$]|[bfr]{2}|u8))(?:\\*")+(?:[\w!#$%*@^-]|\\+(?:[^\Wnrtu]|-))/;
  /**
   * A value with no quotes. It ends at a space or at the next setting of a URL or a connection string, and not with
   * punctuation.
   */
  const BARE = join(
    /(?<!["'`\ufdd0])(?:[^\s"'`\\<>=:,;|()[\]{}\ufdd0]|\\+[^\Wnrtu]\w)|(?<=(?:WORD|PASS)=)[:,|()[\]{}]/,
    repeated(
      /(?:[.\]}]|\)(?!\])|[,;&](?![\w .-]{1,24}[=:])|<(?!\/))*/,
      either(/[^\s"'`\\<.)\]},;&]|\\+[^\s"'\\nrtu]/, INNER_QUOTE),
    ),
  );
  /** A rule each, so that a value which is left cannot hide one inside it, as in `invalid token password=…`. */
  const VALUES = [...IN_QUOTES, join(/(?<=\s)/, BARE), join(/(?<!\s)/, BARE)];
  const KEY_CHARACTERS = /[\w+/-](?:[.~%:|!#$*@^]*[\w+/=-])+/;

  // Places with a syntax of their own.

  const URL_PASSWORD = join(
    either(
      // A quote with more of the password directly after it closes no string.
      /(?:[^\s/"`<>{}]|"(?=\\{0,4}[^\Wnrtu]|[nrtu])){1,256}/,
      // A generated password is often base64, and pasted in with its slashes. Digits before a slash are a port.
      /(?!\d{0,5}\/)[A-Za-z\d+]+\/[A-Za-z\d+/]*=*/,
    ),
    /(?=@)/,
  );
  const NAMES_HEADER = /\\*["']?\]?(?:,\s*"value")? *(?:[:=,]|=>)?[ \t]*(?:\[\s*)?\\*["'`\ufdd0]?/;
  const AUTHORIZATION = join(
    /authorization/,
    NAMES_HEADER,
    /(?:bearer|basic|token|api-?key|key|bot|negotiate|ntlm|ssws|oauth|splunk|geniekey|dpop) +/,
  );
  const COOKIE = join(either(join(/cookies?/, NAMES_HEADER), /(?:--cookie| -b) ["']?/), /(?:[^\r\n"\\]*; ?)?[\w.-]+=/);
  /** An entry of a Kubernetes Secret in YAML or JSON, whatever its name. Those of a ConfigMap are not in base64. */
  const SECRET_DATA = either(
    /(?<![\w-])data:(?:\r?\n +[\w.-]+: \S+)*\r?\n +[\w.-]+: /,
    /"data": ?\{\s*(?:"[\w.-]+": ?"[\w+/=]*",\s*)*"[\w.-]+": ?"/,
  );
  /** The private members of a JSON Web Key. */
  const JWK_MEMBER = /"(?:[dpqk]|d[pq]|qi)\\*": ?\\*["\ufdd0]/;
  const SENSITIVE = /"sensitive": ?true,\s*(?:"type": ?"string",\s*)?"value": ?"/;
  /** A line of `.netrc` or `.pgpass`, SQL, and programs that take a password as a short option. */
  const COMMANDS = either(
    join(/machine +\S+/, /(?:\s|\\n)+/, /login +\S+/, /(?:\s|\\n)+/, /password +/, optional(QUOTE)),
    /(?:identified (?:with \w+ )?by|(?:with|encrypted|login) password) +'/,
    join(/(?:^|\n|\\n)(?:requirepass|masterauth) +|sshpass -p ?/, optional(QUOTE)),
    join(/(?:mysql(?:dump|admin)?|mariadb)(?: [^\s|;&]+)* -p/, optional(QUOTE)),
    join(/(?:(?:docker|podman|az|oc|registry) login|mongo(?:sh|dump|restore)?)(?: [^\s|;&]+)* -p +/, optional(QUOTE)),
    join(
      /redis-cli(?: [^\s|;&]+)* -a +|(?:sqlcmd|bcp)(?: [^\s|;&]+)* -p +|ldap[a-z]+(?: [^\s|;&]+)* -w +/,
      optional(QUOTE),
    ),
    join(/snmp-server community +|smbclient(?: [^\s|;&]+)* -u [\w.]+%/, optional(QUOTE)),
    join(/curl(?:[^\n|;&]|\\\r?\n)* (?:-u ?|--(?:proxy-)?user[ =])/, optional(QUOTE), /[^\s:"']*:/),
    /:(?:[56]43\d|\*):[\w*-]+:[\w*-]+:/,
    /jdbc:oracle:\w+:\w+\//,
  );
  /** A bearer token with no header, and Vault's numbered keys and secret ids. */
  const OTHER_HINTS = /bearer +|(?:unseal|recovery) key \d+: +|secret_id["']?[ :=]+["'\ufdd0]?/;

  const rule = (name: string, lead: RegExp, value: RegExp, keep?: Rule["keep"]) =>
    compilePattern(name, value, { lead: compileLead(anyCase(lead)), keep });
  const label = join(either(SECRET, TOKEN), VARIANT, either(ASSIGNED, SPACED));
  const lead = compileLead(anyCase(either(label, SENSITIVE)));
  return [
    rule("private-key", new RegExp(`^${KEY_LINE}`), /[\s\S]+/),
    rule("aws-secret-key", /secret[_ ]?access[_ ]?key[\\"' ]*[:= ][\\"' \ufdd0]*/, /[A-Za-z\d+/]{40}/),
    // In a table or a CSV file the secret follows the id, maybe after a time.
    rule("aws-secret-key", /A[KS]IA[A-Z\d]{16}[ \t,:]+(?:20\d\d-\S+[ \t]+)?/, /[A-Za-z\d+/]{40}(?![\w+/])/),
    rule("url-password", /:\/\/[^\s:/"]*:/, URL_PASSWORD, isUrlPassword),
    // Go's MySQL driver takes `user:password@tcp(host)`. It needs a label, or every word after a colon would be held.
    rule("url-password", /(?:dsn|url|source|mysql",)[\\"':= \ufdd0]+[\w.-]+:/, /[^\s/"]+(?=@tcp\()/, isUrlPassword),
    // In ODBC, braces quote a value.
    rule("secret", /;(?:pwd|password)=\{/, /[^{}\r\n"]+(?=\})/, isOdbcPassword),
    rule("private-key", JWK_MEMBER, /[\w-]{43,}/, ({ text }) => looksRandom(text)),
    { ...rule("secret", join(PASSWORD, /" *: */), /\d{4,}(?![\w.])/), quoted: true },
    rule("authorization", AUTHORIZATION, KEY_CHARACTERS, isCredential),
    rule("cookie", COOKIE, /[^\s"'`\\;,=]+=*/, isCookie),
    ...VALUES.map((value) => compilePattern("secret", value, { lead, keep: isSecret })),
    rule("secret", SECRET_DATA, /[A-Za-z\d+/]+={0,2}/, isSecretData),
    rule("secret", COMMANDS, /[^\s"'`\\]+/, isLiteral),
    rule("secret", either(join(HINT, either(ASSIGNED, /["'], ?["']/)), OTHER_HINTS), KEY_CHARACTERS, isRandomKey),
  ];
}
