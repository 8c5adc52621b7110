// Bodies, headers and errors, made fit to read.

import type { Headers, Holder, Message } from "../api/types";

const PREVIEW_CHARACTERS = 200;
const CONTROL_CHARACTER = /[^\P{Cc}\t\n\r]/u;

/** A message or a record. */
export type WithBody = Pick<Message, "body" | "body_base64">;

export const base64Of = (text: string) =>
  btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));

/** Much that is binary, such as a small Protobuf message, is valid UTF-8 too. */
export const isBinary = ({ body, body_base64 }: WithBody) => body_base64 !== undefined || CONTROL_CHARACTER.test(body);

export const sizeOf = ({ body, body_base64 }: WithBody) =>
  (body_base64 ? atob(body_base64).length : new TextEncoder().encode(body).length);

export const startOf = (text: string) =>
  (text.length > PREVIEW_CHARACTERS ? `${text.slice(0, PREVIEW_CHARACTERS)}…` : text);

/** The end of the last line that is not indented. A traceback has its cause there, and its frames indented. */
export function causeOf(error: string) {
  const line = (error.split("\n").findLast((each) => /^\S/.test(each)) ?? error).trim();
  return line.length > PREVIEW_CHARACTERS ? `…${line.slice(-PREVIEW_CHARACTERS)}` : line;
}

export const nameOfHolder = ({ client, key_name, address }: Holder) =>
  client || key_name || address || "an unknown consumer";

/** A name that is repeated gets a line for each value. */
export const headerLines = (headers: Headers) => Object.entries(headers).flatMap(([name, value]) =>
  (typeof value === "string"
    ? [`${name}: ${value}`]
    : [value.base64].flat().map((encoded) => `${name}, in Base64: ${encoded}`)));
