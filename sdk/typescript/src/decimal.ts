const numeral = /^(-?)(\d+)(?:\.(\d+))?(?:[eE]([-+]?\d+))?$/;

/** A float's exponent is within this. A json column can hold any, and 1e999999999 must stay short. */
const maxExponent = 400;

/** A number that a `number` would not print as PostgreSQL wrote it, such as 1.50 or 0.1234567890123456789. */
export class Decimal {
  /** Every digit. */
  readonly text: string;

  constructor(text: string) {
    if (typeof text !== "string" || !numeral.test(text)) {
      throw new TypeError('a Decimal is made from a string of digits, such as "1.50"');
    }
    this.text = text;
  }

  toString(): string {
    return this.text;
  }

  /** A string, so that no reader rounds it. */
  toJSON(): string {
    return this.text;
  }

  /** The nearest `number`. */
  valueOf(): number {
    return Number(this.text);
  }
}

/** Returns the value of a JSON number. `String` of it gives back every digit, with no exponent. */
export function exactNumber(written: string): number | bigint | Decimal {
  const text = withoutExponent(written);
  const nearest = Number(text);
  if (/^-?\d+$/.test(text)) {
    return Number.isSafeInteger(nearest) ? nearest : BigInt(text);
  }
  return !text.endsWith("0") && String(nearest) === text ? nearest : new Decimal(text);
}

/** A snapshot may write as 1e-07 the float that an event writes as 0.0000001. */
function withoutExponent(text: string): string {
  if (!/e/i.test(text)) {
    return text;
  }
  const { sign, digits, point, exponent } = split(text);
  if (Math.abs(exponent) > maxExponent) {
    return text;
  }
  const whole = digits.slice(0, Math.max(point, 0)).padEnd(point, "0").replace(/^0+/, "") || "0";
  const fraction = point < 0 ? "0".repeat(-point) + digits : digits.slice(point);
  return sign + whole + (fraction && `.${fraction}`);
}

/** `point` is how many of the digits stand before the decimal point. */
function split(text: string): { sign: string; digits: string; point: number; exponent: number } {
  const parts = numeral.exec(text);
  if (!parts) {
    throw new SyntaxError("a number is malformed");
  }
  const [, sign, whole, fraction = "", exponent = "0"] = parts;
  return { sign, digits: whole + fraction, point: whole.length + Number(exponent), exponent: Number(exponent) };
}

/** Orders numbers by their exact values, so 1.5 equals 1.50, and 5 equals 5n. */
export function compareNumbers(a: number | bigint | Decimal, b: number | bigint | Decimal): number {
  const [x, y] = [Number(a), Number(b)];
  if (x !== y) {
    return x < y ? -1 : 1;
  }
  const [p, q] = [significant(String(a)), significant(String(b))];
  if (p.sign !== q.sign || p.sign === 0) {
    return p.sign - q.sign;
  }
  return p.sign * (p.point - q.point || (p.digits < q.digits ? -1 : Number(p.digits > q.digits)));
}

function significant(text: string): { sign: number; digits: string; point: number } {
  const { sign, digits, point } = split(text);
  const first = digits.search(/[1-9]/);
  let end = digits.length;
  while (digits[end - 1] === "0") {
    end--;
  }
  return { sign: first < 0 ? 0 : Number(`${sign}1`), digits: digits.slice(first, end), point: point - first };
}
