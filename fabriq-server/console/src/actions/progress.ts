// Runs an action once at a time, and tells how far it has come.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../api/errors";
import { probe } from "../api/request";
import { refreshAll } from "../live/reading";
import type { Action, Outcome, Preview } from "./action";

export interface Failure {
  stage: "failed";
  error: unknown;
  at: number;
  /** Whether this attempt, or an earlier one, may have taken effect. */
  isInDoubt: boolean;
}

export type Progress =
  | { stage: "asking" | "counting" | "waiting" }
  | { stage: "counted"; preview: Preview }
  | { stage: "finished"; outcome: Outcome }
  | Failure;

export function useProgress(action: Action) {
  const [progress, setProgress] = useState<Progress>({ stage: "asking" });
  const running = useRef<AbortController>();
  const isInDoubt = useRef(false);
  const mustCount = Boolean(action.count) && !(progress.stage === "counted" && progress.preview.count > 0);

  async function run(form: FormData) {
    if (running.current) return;
    const { signal } = running.current = new AbortController();
    setProgress({ stage: mustCount ? "counting" : "waiting" });
    try {
      // A change that is sent to a frozen node lies in its socket, and takes effect whenever the node wakes.
      await probe(signal);
      if (mustCount && action.count) {
        setProgress({ stage: "counted", preview: await action.count(signal, form) });
        running.current = undefined;
      } else {
        setProgress({ stage: "finished", outcome: await action.run(signal, form) });
      }
    } catch (error) {
      running.current = undefined;
      isInDoubt.current ||= error instanceof ApiError && error.outcomeUnknown;
      setProgress({ stage: "failed", error, at: Date.now(), isInDoubt: isInDoubt.current });
    }
    if (!mustCount) refreshAll();
  }

  const stopWaiting = () => running.current?.abort(new ApiError("unreachable", "You stopped waiting"));
  const forgetCount = () => progress.stage === "counted" && setProgress({ stage: "asking" });
  // A dry run ends with its dialog.
  useLayoutEffect(() => stopWaiting, []);
  return { progress, mustCount, run, stopWaiting, forgetCount };
}
