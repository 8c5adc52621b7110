// The access key of this tab.

import { Store } from "../store";
import type { Key, Right } from "./types";

const STORED_AS = "fabriq-key";

/** `KEY:SECRET`, which requests carry. */
export const credential = new Store(sessionStorage.getItem(STORED_AS));
/** Set once the node has accepted the credential. */
export const ownKey = new Store<Key | undefined>(undefined);
/** Why the last credential was dropped. */
export const refusal = new Store("");

export function signOut(reason = "") {
  sessionStorage.removeItem(STORED_AS);
  credential.set(null);
  ownKey.set(undefined);
  refusal.set(reason);
}

export function accept(accepted: string, key: Key) {
  sessionStorage.setItem(STORED_AS, accepted);
  ownKey.set(key);
}

export function deny(denied: string | null) {
  if (denied !== credential.value) return;
  const wasAccepted = sessionStorage.getItem(STORED_AS) !== null;
  signOut(wasAccepted ? "This key is no longer accepted. It may have been revoked." : "That key was not accepted.");
}

export const seesEverything = () => ownKey.value?.rights.some((right) => right.prefix === "") ?? true;

export const managesCluster = () =>
  ownKey.value?.rights.some(({ scope, prefix }) => scope === "admin" && prefix === "") ?? false;

export function describeRights(rights: Right[]) {
  const each = rights.map(({ scope, name, prefix }) => `${scope} on ${name ?? (prefix ? `${prefix}*` : "every name")}`);
  return each.join(", ") || "no rights";
}

export const ownRights = () => (ownKey.value ? `This key has ${describeRights(ownKey.value.rights)}.` : "");
