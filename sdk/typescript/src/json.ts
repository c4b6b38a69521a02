import { Decimal } from "./decimal.js";

/**
 * A value in a row. A number is a `number` if that prints every digit as PostgreSQL wrote it.
 * Otherwise it is a `bigint` if it is an integer, and else a {@link Decimal}.
 */
export type Json = null | boolean | number | bigint | Decimal | string | readonly Json[] | Row;

/** A row, by its columns' names. */
export interface Row {
  readonly [column: string]: Json;
}

export function isRow(value: Json | undefined): value is Row {
  return typeof value === "object" && value !== null && !isList(value) && !(value instanceof Decimal);
}

export const isList = Array.isArray as (value: Json | undefined) => value is readonly Json[];

/** Freezes a value and all that it holds. It does not recurse, since a row may be nested more deeply than the stack allows. */
export function frozen<T extends Json | undefined>(value: T): T {
  if (!Object.isFrozen(value)) {
    const pending: (Json | undefined)[] = [value];
    while (pending.length > 0) {
      for (const part of Object.values(Object.freeze(pending.pop() as Row))) {
        if (typeof part === "object" && part !== null) {
          pending.push(part);
        }
      }
    }
  }
  return value;
}

export function isInteger(value: Json | undefined): value is number | bigint {
  return typeof value === "bigint" || Number.isInteger(value);
}
