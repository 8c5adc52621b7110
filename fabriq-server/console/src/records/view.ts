// Which of a topic's records the address asks for.

import { addressOf, setQuery } from "../shell/route";

const TERMS = ["partition", "offset", "from", "to", "key"] as const;

/** As the address holds them, and empty where not given. */
export type Terms = Record<(typeof TERMS)[number], string>;

export const termsOf = (query: URLSearchParams) =>
  Object.fromEntries(TERMS.map((name) => [name, query.get(name) ?? ""])) as Terms;

/** The same for equal terms, and empty for none. */
export const subjectOf = (terms: Partial<Terms>) =>
  String(new URLSearchParams(TERMS.flatMap((name) => (terms[name] ? [[name, terms[name]]] : []))));

/** Replaces all the terms, and goes to the first page. */
export const setTerms = (terms: Partial<Terms>) =>
  setQuery({ ...Object.fromEntries(TERMS.map((name) => [name, [terms[name] ?? ""]])), cursor: [] });

export const addressOfRecords = (topic: string, terms: Partial<Terms>) =>
  addressOf("topics", topic, new URLSearchParams(subjectOf(terms)));
