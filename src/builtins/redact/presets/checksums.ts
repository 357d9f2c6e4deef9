/** The check digit of a payment card number. */
export function passesLuhn(number: string): boolean {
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

const SHORTEST_IBAN = 15;

/** With its first four characters moved to the end, and its letters read as 10 to 35, an IBAN is 1 modulo 97. */
export function isIban(spaced: string): boolean {
  let remainder = 0;
  let length = 0;
  for (let i = 0; i < spaced.length; i++) {
    const unit = spaced.charCodeAt(i + 4 < spaced.length ? i + 4 : i + 4 - spaced.length);
    if (unit === 32) continue;
    remainder = (unit > 57 ? remainder * 100 + unit - 55 : remainder * 10 + unit - 48) % 97;
    length++;
  }
  return length >= SHORTEST_IBAN && remainder === 1;
}
