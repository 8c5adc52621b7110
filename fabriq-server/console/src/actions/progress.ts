// Runs an action once at a time, and tells how far it has come.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../api/errors";
import { probe } from "../api/request";
import { refreshAll } from "../live/reading";
import type { Action, Outcome, Preview, Steps } from "./action";

export interface Failure {
  stage: "failed";
  error: unknown;
  at: number;
  /** Whether this attempt, or an earlier one, may have taken effect. */
  isInDoubt: boolean;
}

export type Progress =
  | { stage: "asking" | "counting" | "waiting" | "stopping" }
  | { stage: "counted"; preview: Preview }
  | { stage: "reported"; outcome: Outcome }
  | Failure;

export function useProgress(action: Action) {
  const [progress, setProgress] = useState<Progress>({ stage: "asking" });
  // Apart from `progress`, each change of which moves the focus.
  const [tally, show] = useState<ComponentChildren>(undefined);
  const running = useRef<AbortController>();
  const steps = useRef<Steps>({ isStopping: false, show }).current;
  const isInDoubt = useRef(false);
  const mustCount = Boolean(action.count) && !(progress.stage === "counted" && progress.preview.count > 0);

  async function run(form: FormData) {
    if (running.current) return;
    const { signal } = running.current = new AbortController();
    steps.isStopping = false;
    show(undefined);
    setProgress({ stage: mustCount ? "counting" : "waiting" });
    try {
      // A change that is sent to a frozen node lies in its socket, and takes effect whenever the node wakes.
      await probe(signal);
      if (mustCount && action.count) {
        setProgress({ stage: "counted", preview: await action.count(signal, form) });
        running.current = undefined;
      } else {
        const outcome = await action.run(signal, form, steps);
        if (outcome.isUnfinished) running.current = undefined;
        setProgress({ stage: "reported", outcome });
      }
    } catch (error) {
      running.current = undefined;
      isInDoubt.current ||= error instanceof ApiError && error.outcomeUnknown;
      setProgress({ stage: "failed", error, at: Date.now(), isInDoubt: isInDoubt.current });
    }
    if (!mustCount) refreshAll();
  }

  function stop() {
    if (!running.current) return;
    steps.isStopping = true;
    setProgress((now) => (now.stage === "waiting" ? { stage: "stopping" } : now));
  }

  const stopWaiting = () => running.current?.abort(new ApiError("unreachable", "You stopped waiting"));
  const forgetCount = () => progress.stage === "counted" && setProgress({ stage: "asking" });
  // A dry run ends with its dialog.
  useLayoutEffect(() => stopWaiting, []);
  return { progress, tally, mustCount, run, stop, stopWaiting, forgetCount };
}
