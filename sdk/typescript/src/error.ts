import { inspect } from "node:util";

/** What went wrong. `other` is a reason from a newer server that this client does not know. */
export type ErrorKind = (typeof KINDS)[number];

const KINDS = [
  "invalid", "too_large", "denied", "forbidden", "not_found", "conflict", "full", "lease_lost", "out_of_range",
  "unavailable", "other",
] as const;

/** An error as the HTTP API gives it. It has the same form between threads. */
export interface Fault {
  code: string;
  message: string;
  outcome_unknown: boolean;
  lease_lost?: boolean;
  out_of_range?: boolean;
  target?: string;
}

/** An operation that failed, or whose outcome is unknown. */
export class FabriqError extends Error {
  override readonly name = "FabriqError";
  readonly kind: ErrorKind;
  /** If false, the operation did not take effect and never will. If true, it may have, or may yet. */
  readonly outcomeUnknown: boolean;
  /** The queue or topic that refused an output. */
  readonly target: string | undefined;
  /** The message without its label. */
  readonly detail: string;

  constructor(kind: ErrorKind, detail: string, outcomeUnknown = false, target?: string) {
    super(`${outcomeUnknown ? "outcome unknown" : "failed"}: ${detail}`);
    this.kind = kind;
    this.outcomeUnknown = outcomeUnknown;
    this.target = target;
    this.detail = detail;
  }
}

export function invalid(detail: string): FabriqError {
  return new FabriqError("invalid", detail);
}

export function fromFault(fault: Fault): FabriqError {
  const code = fault.lease_lost ? "lease_lost" : fault.out_of_range ? "out_of_range" : fault.code;
  const kind = KINDS.find((kind) => kind === code) ?? "other";
  // The label is added here, so one that the node gave would be doubled.
  const detail = fault.message.replace(/^(failed|outcome unknown): /, "");
  return new FabriqError(kind, detail, fault.outcome_unknown, fault.target);
}

export function toFault(error: unknown): Fault {
  if (!(error instanceof FabriqError)) return { code: "other", message: reasonOf(error), outcome_unknown: true };
  return { code: error.kind, message: error.detail, outcome_unknown: error.outcomeUnknown, target: error.target };
}

export function reasonOf(error: unknown): string {
  return error instanceof Error ? error.message || error.name : typeof error === "string" ? error : inspect(error);
}

export function ignore(): void {}
