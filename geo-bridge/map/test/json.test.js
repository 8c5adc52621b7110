import assert from "node:assert/strict";
import { test } from "node:test";
import { formatJson, parseJson } from "../src/json.js";

test("a number in properties is written back as it was read, also when it is the only odd one", () => {
  const wholes = ["0", "7", "120", "999999999999999", "9007199254740993", "1000000000000000000000"];
  const fractions = ["", ".0", ".5", ".50", ".000001", ".0000001", ".1234567890123456", ".12345678901234567890123"];
  const numbers = wholes.flatMap((whole) => fractions.flatMap((fraction) =>
    ["", "e2", "E-7", "e+400"].map((exponent) => whole + fraction + exponent)));
  for (const number of numbers.flatMap((each) => [each, `-${each}`])) {
    for (const value of [number, `[${number}]`, `[1,${number}]`, `":${number}"`]) {
      const text = `{"properties":{"a":${value}}}`;
      assert.equal(formatJson(parseJson(text)), text);
    }
  }
});
