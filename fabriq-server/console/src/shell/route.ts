// The address names the page, and holds its filter and position, so that a reload or a link finds them again.

import { Store } from "../store";

export const SECTIONS = {
  queues: "Queues",
  "dead-letters": "Dead letters",
  topics: "Topics",
  groups: "Groups",
  schedules: "Schedules",
  manifest: "Manifest",
  keys: "Keys",
  cluster: "Cluster",
};
export type Section = keyof typeof SECTIONS;

const FRAGMENT = /^#\/([a-z-]+)(?:\/([^/?]+))?(?:\?(.*))?$/;
const NAME = /^([\w-][\w.-]*)?$/;

/** Only a group's name may be any text. */
function nameIn(section: string, written: string) {
  if (section !== "groups") return NAME.test(written) ? written : undefined;
  try {
    return decodeURIComponent(written);
  } catch {
    return undefined;
  }
}

function parse(): { section: Section; name: string; query: URLSearchParams } {
  const [, section = "", written = "", query = ""] = FRAGMENT.exec(location.hash) ?? [];
  const name = nameIn(section, written);
  if (!Object.hasOwn(SECTIONS, section) || name === undefined) {
    return { section: "queues", name: "", query: new URLSearchParams() };
  }
  return { section: section as Section, name, query: new URLSearchParams(query) };
}

export const route = new Store(parse());

export const followAddress = () => route.set(parse());

export function addressOf(section: Section, name = "", query = new URLSearchParams()) {
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${query.size ? `?${query}` : ""}`;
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
