/** The check digit of a payment card number. */
export function passesLuhn(number: string): boolean {
  const digits = [...number.replace(/\D/g, "")].reverse().map(Number);
  const sum = digits.reduce((total, digit, i) => total + (i % 2 === 0 ? digit : digit * 2 - (digit > 4 ? 9 : 0)), 0);
  return sum % 10 === 0;
}

const SHORTEST_IBAN = 15;

/** With its first four characters moved to the end, and its letters read as 10 to 35, an IBAN is 1 modulo 97. */
export function isIban(spaced: string): boolean {
  const iban = spaced.replaceAll(" ", "");
  const values = [...iban.slice(4), ...iban.slice(0, 4)].map((character) => Number.parseInt(character, 36));
  const remainder = values.reduce((rest, value) => (rest * (value > 9 ? 100 : 10) + value) % 97, 0);
  return iban.length >= SHORTEST_IBAN && remainder === 1;
}
