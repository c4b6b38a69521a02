import assert from "node:assert/strict";
import test from "node:test";
import { Decimal } from "gapless";
import { LineParser } from "../node_modules/gapless/dist/lines.js";
import { parse } from "../node_modules/gapless/dist/parser.js";
import { seeded } from "./support.mjs";

const bytes = (text) => new TextEncoder().encode(text);

test("a number gets the plainest type that keeps its digits", () => {
  const cases = {
    5: 5,
    "-1.25": -1.25,
    "0.30000000000000004": 0.1 + 0.2,
    "0.000001": 0.000001,
    9007199254740991: 9007199254740991,
    "9007199254740992": 9007199254740992n,
    "-9223372036854775808": -9223372036854775808n,
    "1.50": new Decimal("1.50"),
    "0.0": new Decimal("0.0"),
    "0.0000001": new Decimal("0.0000001"),
    "0.1234567890123456789": new Decimal("0.1234567890123456789"),
    "1e-07": new Decimal("0.0000001"),
    "1.5E-5": 0.000015,
    "1e+21": 10n ** 21n,
    "-1.25e2": -125,
    "1e999": new Decimal("1e999"),
    "1e999999999": new Decimal("1e999999999"),
  };
  for (const [text, value] of Object.entries(cases)) {
    assert.deepEqual(parse(bytes(`{"n":${text}}`)), { n: value }, text);
  }
});

test("a Decimal prints, serializes and converts", () => {
  const price = new Decimal("1.50");
  assert.deepEqual([`${price}`, JSON.stringify(price), Number(price)], ["1.50", '"1.50"', 1.5]);
  assert.throws(() => new Decimal(1.5), TypeError);
  assert.throws(() => new Decimal("1,5"), TypeError);
});

test("data that looks like the parser's own wrapper is just data", () => {
  assert.deepEqual(parse(bytes('[[1e999,"1.50"],"[1e999,\\"1.50\\"]"]')), [[new Decimal("1e999"), "1.50"], '[1e999,"1.50"]']);
});

test("a row may be nested as deeply as the sidecar allows, and be large", () => {
  let value = parse(bytes(`${"[".repeat(9990)}1.0${"]".repeat(9990)}`));
  while (Array.isArray(value)) {
    [value] = value;
  }
  assert.deepEqual(value, new Decimal("1.0"));
  assert.equal(parse(bytes(`[${"1.0,".repeat(100_000)}7]`))[100_000], 7);
});

const texts = ["", "1.50", "12345678901234567890", '"', "\\", '\\"1.0', "é😀", "\n", "__proto__", "],{", "e", "7", "constructor"];

/** Returns JSON text and the value that it stands for. */
function sample(random, depth = 0) {
  const digits = (most) => random.list(most, () => random.pick("0001234567899")).join("");
  const kind = random.below(depth > 2 ? 4 : 6);
  if (kind === 0) {
    const value = random.pick([null, true, false, ...texts]);
    return [JSON.stringify(value), value];
  }
  const whole = random.pick(["", "-"]) + (1 + random.below(9)) + digits(random.pick([3, 22]));
  if (kind === 1) {
    return [whole, Number.isSafeInteger(Number(whole)) ? Number(whole) : BigInt(whole)];
  }
  if (kind <= 3) {
    const text = `${random.pick([whole, "0"])}.${random.pick(["", "00000"])}${digits(random.pick([3, 20]))}${random.below(10)}`;
    return [text, String(Number(text)) === text ? Number(text) : new Decimal(text)];
  }
  if (kind === 4) {
    const parts = random.list(3, () => sample(random, depth + 1));
    return [`[${parts.map(([text]) => text).join(random.pick([",", ", "]))}]`, parts.map(([, value]) => value)];
  }
  return object(random, random.list(3, () => random.pick(texts)), depth + 1);
}

function object(random, names, depth) {
  const fields = [...new Set(names)].map((name) => [name, ...sample(random, depth)]);
  const text = `{${fields.map(([name, value]) => `${JSON.stringify(name)}:${value}`).join()}}`;
  return [text, Object.fromEntries(fields.map(([name, , value]) => [name, value]))];
}

test("any JSON keeps every digit and letter, and no part of it passes for the whole", () => {
  for (let seed = 1; seed <= 3000; seed++) {
    const random = seeded(seed);
    const [text, value] = object(random, texts.slice(random.below(texts.length)), 1);
    assert.deepEqual(parse(bytes(text)), value, `seed ${seed}: ${text}`);
    assert.equal(parse(bytes(text.slice(0, random.below(text.length)))), undefined, `seed ${seed}`);
  }
});

test("lines with no nested value keep every digit and letter", () => {
  for (let seed = 1; seed <= 300; seed++) {
    const random = seeded(seed);
    const columns = random.list(5, () => random.pick([...texts, "$(a|b)*[.]"]));
    const lines = Array.from({ length: 8 }, () => {
      const [[keyText, key], [rowText, row]] = [sample(random, 3), object(random, columns, 3)];
      return [`{"table":"t.+","key":[${keyText}],"row":${rowText}}`, { table: "t.+", key: [key], row }];
    });
    const text = lines.map(([line]) => line).join("\n");
    assert.deepEqual(new LineParser().parse(bytes(text)), lines.map(([, value]) => value), `seed ${seed}`);
    assert.equal(new LineParser().parse(bytes(text.slice(0, -1))), undefined, `seed ${seed}`);
  }
  const line = (value) => JSON.stringify({ table: "t", key: [1], row: { value } });
  const long = ["", "x".repeat(20_000_000), "\n".repeat(5_000_000)];
  assert.deepEqual(new LineParser().parse(bytes(long.map(line).join("\n"))).map(({ row }) => row.value.length), long.map(({ length }) => length));
});

test("a snapshot's lines come out the same whether or not they share a layout", () => {
  for (let seed = 1; seed <= 200; seed++) {
    const random = seeded(seed);
    const tables = ["a", '"b"'].map((table) => ({ table, keyLength: 1 + random.below(2), columns: random.list(4, () => random.pick(texts)) }));
    let current = tables[0];
    const line = () => {
      current = random.below(12) === 0 ? random.pick(tables) : current;
      const { table, keyLength, columns } = current;
      const key = Array.from({ length: keyLength }, () => sample(random, 2));
      const [rowText, row] = object(random, random.below(20) === 0 ? columns.slice(1) : columns, 1);
      const extra = random.below(20) === 0;
      const text = `{"table":${JSON.stringify(table)},"key":[${key.map(([part]) => part).join(", ")}],"row":${rowText}${extra ? ',"new":1' : ""}}`;
      return [random.below(20) === 0 ? `  ${text}` : text, { table, key: key.map(([, part]) => part), row, ...(extra && { new: 1 }) }];
    };
    const parser = new LineParser();
    for (let page = 0; page < 10; page++) {
      const lines = [line(), ...random.list(5, line)];
      assert.deepEqual(parser.parse(bytes(lines.map(([text]) => text).join("\n"))), lines.map(([, value]) => value), `seed ${seed}`);
    }
    const [whole] = line();
    assert.equal(parser.parse(bytes(`${whole}\n${whole.slice(0, 3 + random.below(whole.length - 3))}`)), undefined, `seed ${seed}`);
  }
});
