import type { Candidate, Rule } from "../automaton.ts";
import { compileLead, compilePattern } from "../compile.ts";
import { anyCase, either, join, WORD_END } from "./parts.ts";

const PLAIN_START = /(?<![A-Za-z\d])|\\[nrt]/;
/** Not a part of a decimal, a version or a UUID. */
const NUMBER_START = /(?<![A-Za-z\d.-])|\\[nrt]|(?<!\d)\.|(?:^|[^\dA-Fa-f])(?:[\dA-Fa-f]{0,2}[A-Fa-f])?-/;
const NUMBER_END = /(?![A-Za-z\d]|[.-]\d)/;

const DOMAIN = /@(?!\dx\.)(?:[A-Za-z\dÀ-ɏ-]{1,63}\.)+[A-Za-z]{2,24}/;
/** A remote of git, a package and its version, a file, or a unit of systemd. */
const NO_MAILBOX =
  /^git@|@v?\d+\.[\dx]+\.|\.(?:[cm]?[jt]sx?|json|css|html?|png|jpe?g|gif|svg|webp|tgz|gz|txt|ya?ml|lock|patch|service|socket|timer|slice)$/;
/** The user of a URL, or of a login to a machine. */
const BEFORE_LOGIN = /(?::\/\/(?:[^\s/@"',;]*:)?|\b(?:ssh|sftp)(?: -\w(?: [^\s-]\S*)?)* )$/;

function isAddress({ text, before }: Candidate): boolean {
  return !NO_MAILBOX.test(text) && !BEFORE_LOGIN.test(before.slice(-80));
}

export function emailRules(): Rule[] {
  // The 64 characters that a mailbox's name may have are what limits the hold on a run of letters.
  const name = /(?<![\wÀ-ɏ.%+'-])(?!(?<=\\)[nrt])/;
  const lead = compileLead(join(either(name, /\\[nrt]/), /[_.%+'-]*/));
  // Counting to 64 from every dot and hyphen would take too many states, so of a longer run only the last part counts.
  const lastPart = compileLead(/[_.%+'-]/);
  return [
    compilePattern("email", join(/[A-Za-z\dÀ-ɏ][\wÀ-ɏ.%+'-]{0,63}/, DOMAIN), { lead, keep: isAddress }),
    compilePattern("email", join(/[A-Za-z\dÀ-ɏ]{1,24}/, DOMAIN), { lead: lastPart, keep: isEndOfLongRun }),
  ];
}

function isEndOfLongRun(candidate: Candidate): boolean {
  return /^[\wÀ-ɏ.%+'-]{40}$/.test(candidate.before.slice(-40)) && isAddress(candidate);
}

const EXTENSION = /(?:,? ?(?:x|[Ee]xt(?:ension|\.)?:? ?)\d{1,6})?/;
const INTERNATIONAL = /\+[1-9](?:[ ()-]{0,2}\d){4}(?:[ )-]{0,2}\d){4,10}|\+[1-9]\d{0,2}(?:\.\d{1,4}){3,5}/;
const NORTH_AMERICAN =
  /(?:(?:\+|00)?1[ .-]?)?(?:\(\d{3}\) ?\d{3}[ .-]?|\d{3}[.-]\d{3}[.-]|[2-9]\d\d [2-9]\d\d[ -])\d{4}/;
/** Groups of digits after a trunk prefix or an area code in brackets, as most countries write them. */
const NATIONAL = /(?:\(\d{2,5}\)[ -]?|(?:00 ?[1-9]\d{0,2}|0[1-9]\d{0,3})(?:[ ./-]| [/-] ))\d{1,8}(?:[ .-]\d{2,8}){0,4}/;
const PHONE_LABEL = join(
  /phone|(?<![a-z])(?:tel|mobile|cell|fax|call|dial|whatsapp|sms|telefon[eo]?|text me|reach me|contact me|my number)/,
  /(?:[ _-]?(?:number|no|me|us|him|her|them|back|is|at|on))*/,
  /[\\"'.:=#>\ufdd0 \t]*\n?/,
);

const DATE = /^\(?\d\d?([ ./-])\d\d?\1(?:19|20)\d\d|^\(?(?:19|20)\d\d(?:\) |[./-]\d\d[./-]\d\d)/;
/** An address of IPv4, a ZIP code, a social security number, a decimal, or a dump of bytes. */
const NO_PHONE = /^\d{1,3}(?:\.\d{1,3}){3}$|^\d{5}-\d{4}$|^\d{3}-\d\d-\d{4}$|^\d+\.\d+$|^(?:\d\d ){5}/;

function isPhone(least: number): (candidate: Candidate) => boolean {
  return ({ text }) => {
    const number = text.replace(/,? ?[xEe].*/, "");
    const digits = number.replace(/\D/g, "").length;
    const most = /^(?:00|\+)/.test(number) ? 15 : 13;
    return (
      digits >= (number.startsWith("(") ? Math.min(least, 8) : least) &&
      digits <= most &&
      !DATE.test(number) &&
      !NO_PHONE.test(number)
    );
  };
}

export function numberRules(): Rule[] {
  const lead = compileLead(NUMBER_START);
  const isNational = isPhone(9);
  return [
    compilePattern(
      "payment-card",
      join(
        /2[2-7]\d\d|[3-6]\d{3}/,
        /\d{9,15}|(?:[ -]\d{4}){3}(?:[ -]\d{3})?|(?:[ -]\d{4}){2}[ -]\d{1,3}|[ -]\d{6}[ -]\d{4,5}/,
        NUMBER_END,
      ),
      { lead, verify: passesLuhn },
    ),
    compilePattern("iban", join(/[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?/, WORD_END), {
      lead: compileLead(PLAIN_START),
      verify: isIban,
    }),
    compilePattern("us-ssn", join(/(?!000|666)\d{3}-(?!00)\d\d-(?!0000)\d{4}/, NUMBER_END), { lead }),
    compilePattern("phone", join(either(INTERNATIONAL, NORTH_AMERICAN), EXTENSION, NUMBER_END), { lead }),
    compilePattern("phone", join(NATIONAL, EXTENSION, WORD_END), {
      // Not in the middle of a row of numbers.
      lead: compileLead(/(?<![A-Za-z\d.:/ -])|\\[nrt]|(?<!\d)[ :.]/),
      keep: (candidate) => candidate.after !== ":" && isNational(candidate),
    }),
    compilePattern("phone", join(/\+?\(?\d(?:[ .()/-]{0,2}\d){3}(?:[ .)/-]{0,2}\d){3,11}/, EXTENSION, WORD_END), {
      lead: compileLead(anyCase(PHONE_LABEL)),
      keep: isPhone(7),
    }),
  ];
}

/** The check digit of a payment card number. */
function passesLuhn(number: string): boolean {
  let sum = 0;
  let doubles = false;
  for (let i = number.length - 1; i >= 0; i--) {
    const digit = number.charCodeAt(i) - 48;
    if (digit < 0) continue;
    sum += doubles ? digit * 2 - (digit > 4 ? 9 : 0) : digit;
    doubles = !doubles;
  }
  return sum % 10 === 0;
}

const MIN_IBAN = 15;

/** With its first four characters moved to the end, and its letters read as 10 to 35, an IBAN is 1 modulo 97. */
function isIban(spaced: string): boolean {
  let remainder = 0;
  let length = 0;
  for (let i = 0; i < spaced.length; i++) {
    const unit = spaced.charCodeAt(i + 4 < spaced.length ? i + 4 : i + 4 - spaced.length);
    if (unit === 32) continue;
    remainder = (unit > 57 ? remainder * 100 + unit - 55 : remainder * 10 + unit - 48) % 97;
    length++;
  }
  return length >= MIN_IBAN && remainder === 1;
}
