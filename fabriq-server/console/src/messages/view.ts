// Which of a queue's messages the address asks for.

import type { MessageFilter } from "../api/types";
import { setQuery } from "../shell/route";
import { headersFrom } from "./header-fields";

export const PAGE_SIZES = [20, 100, 1000];
const TEXT_TERMS = ["state", "key", "error", "older_than", "newer_than"] as const;
const TERMS = [...TEXT_TERMS, "headers", "group", "id"] as const;

/** As the address holds them, and empty where not given. `headers` and `group` are query strings of their own. */
export type Terms = Record<(typeof TERMS)[number], string>;

export const termsOf = (query: URLSearchParams) =>
  Object.fromEntries(TERMS.map((name) => [name, query.get(name) ?? ""])) as Terms;

/** The same for equal terms, and empty for none. */
export const subjectOf = (terms: Partial<Terms>) =>
  String(new URLSearchParams(TERMS.flatMap((name) => (terms[name] ? [[name, terms[name]]] : []))));

/** Replaces all the terms, and goes to the first page. */
export const setTerms = (terms: Partial<Terms>) =>
  setQuery({ ...Object.fromEntries(TERMS.map((name) => [name, [terms[name] ?? ""]])), cursor: [] });

export const headerRowsOf = ({ headers }: Terms) => [...new URLSearchParams(headers)];

/** The `group` of the letters with just this error, which may be empty. */
export const groupOf = (error: string) => String(new URLSearchParams({ exact_error: error }));

export function filterOf(terms: Terms): MessageFilter {
  const texts = Object.fromEntries(TEXT_TERMS.filter((name) => terms[name]).map((name) => [name, terms[name]]));
  const exact_error = new URLSearchParams(terms.group).get("exact_error");
  const filter = exact_error === null ? texts : { ...texts, exact_error };
  return terms.headers ? { ...filter, headers: headersFrom(headerRowsOf(terms)) } : filter;
}

export const pageSizeOf = (query: URLSearchParams) =>
  PAGE_SIZES.find((size) => String(size) === query.get("count")) ?? PAGE_SIZES[0];
