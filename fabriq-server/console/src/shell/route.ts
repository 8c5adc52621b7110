// The address names the page, and holds its filter and position, so that a reload or a link finds them again.

import { Store } from "../store";

export const SECTIONS = {
  queues: "Queues",
  "dead-letters": "Dead letters",
  topics: "Topics",
  schedules: "Schedules",
  manifest: "Manifest",
  keys: "Keys",
  cluster: "Cluster",
};
export type Section = keyof typeof SECTIONS;

const FRAGMENT = /^#\/([a-z-]+)(?:\/([\w-][\w.-]*))?(?:\?(.*))?$/;

function parse(): { section: Section; name: string; query: URLSearchParams } {
  const [, section = "", name = "", query = ""] = FRAGMENT.exec(location.hash) ?? [];
  if (!Object.hasOwn(SECTIONS, section)) return { section: "queues", name: "", query: new URLSearchParams() };
  return { section: section as Section, name, query: new URLSearchParams(query) };
}

export const route = new Store(parse());

export const followAddress = () => route.set(parse());

export function addressOf(section: Section, name = "", query = new URLSearchParams()) {
  return `#/${section}${name && `/${name}`}${query.size ? `?${query}` : ""}`;
}

/** Changes the named parameters of this page's address, without a new entry in the tab's history. */
export function setQuery(changes: Record<string, string[]>) {
  const { section, name } = route.value;
  const query = new URLSearchParams(route.value.query);
  for (const [parameter, values] of Object.entries(changes)) {
    query.delete(parameter);
    for (const value of values.filter(Boolean)) query.append(parameter, value);
  }
  history.replaceState(null, "", addressOf(section, name, query));
  followAddress();
}
