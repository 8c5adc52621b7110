// What can go wrong with a request, and how to say it.

import { ownRights } from "./session";

export class ApiError extends Error {
  /** @param code One of the API's, or `unreachable` if the node gave no usable answer. */
  constructor(readonly code: string, message: string, readonly outcomeUnknown = false) {
    super(message);
  }
}

export const hasCode = (error: unknown, ...codes: string[]) => error instanceof ApiError && codes.includes(error.code);

/** Whether the request may succeed as it is, once the node or the cluster is back. */
export const isOutage = (error: unknown) => hasCode(error, "unreachable", "unavailable");

export function explain(error: unknown) {
  if (!(error instanceof Error)) return String(error);
  const reason = error.message.replace(/`([^`]*)`/g, "“$1”").replace(/\.?$/, ".");
  if (hasCode(error, "forbidden")) return `Not allowed: ${reason} ${ownRights()}`;
  if (hasCode(error, "unavailable")) return `The cluster is unavailable: ${reason}`;
  return reason[0].toUpperCase() + reason.slice(1);
}
