const KEY = "fabriq-key";

// Not URLSearchParams, which would turn a "+" in a secret into a space.
function readFragment() {
  /** @type {Map<string, string>} */
  const values = new Map();
  for (const part of location.hash.slice(1).split("&")) {
    const [name, ...rest] = part.split("=");
    const value = rest.join("=");
    if (!value) continue;
    try {
      values.set(name, decodeURIComponent(value));
    } catch {
      values.set(name, value);
    }
  }
  return values;
}

/** Sets members of the address's fragment; null removes one. @param {Record<string, string | null>} changes */
export function updateLink(changes) {
  const parts = Object.entries({ ...Object.fromEntries(readFragment()), ...changes })
    .flatMap(([name, value]) => (value ? [`${name}=${encodeURIComponent(value).replaceAll("%2C", ",")}`] : []));
  history.replaceState(null, "", parts.length ? `#${parts.join("&")}` : location.pathname);
}

/** @param {string} key */
export const storeKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** Reads the link, and moves its key from the address bar to this tab's storage. */
export function takeLink() {
  const values = readFragment();
  const key = values.get("key");
  if (key) {
    updateLink({ key: null });
    storeKey(key);
  }
  const view = (values.get("view") ?? "").split(",").map(parseFloat);
  const valid = view.length === 3 && view.every(Number.isFinite) && Math.abs(view[0]) <= 90;
  return { key: sessionStorage.getItem(KEY), table: values.get("table"), view: valid ? view : null };
}
