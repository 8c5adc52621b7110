// Runs an action once at a time, and tells how far it has come.

import { useRef, useState } from "preact/hooks";
import { ApiError } from "../api/errors";
import { probe } from "../api/request";
import { refreshAll } from "../live/reading";
import type { Action, Outcome } from "./action";

export interface Failure {
  stage: "failed";
  error: unknown;
  at: number;
  /** Whether this attempt, or an earlier one, may have taken effect. */
  isInDoubt: boolean;
}

export type Progress = { stage: "asking" | "waiting" } | { stage: "finished"; outcome: Outcome } | Failure;

export function useProgress(action: Action) {
  const [progress, setProgress] = useState<Progress>({ stage: "asking" });
  const running = useRef<AbortController>();
  const isInDoubt = useRef(false);

  async function run(form: FormData) {
    if (running.current) return;
    const { signal } = running.current = new AbortController();
    setProgress({ stage: "waiting" });
    try {
      // A change that is sent to a frozen node lies in its socket, and takes effect whenever the node wakes.
      await probe(signal);
      setProgress({ stage: "finished", outcome: await action.run(signal, form) });
    } catch (error) {
      running.current = undefined;
      isInDoubt.current ||= error instanceof ApiError && error.outcomeUnknown;
      setProgress({ stage: "failed", error, at: Date.now(), isInDoubt: isInDoubt.current });
    }
    refreshAll();
  }

  const stopWaiting = () => running.current?.abort(new ApiError("unreachable", "You stopped waiting"));
  return { progress, run, stopWaiting };
}
