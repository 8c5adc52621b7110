// The dialog in which an action asks, waits and reports.

import { useLayoutEffect, useRef } from "preact/hooks";
import { explain, isOutage } from "../api/errors";
import { useServesSince } from "../cluster/health";
import { clock } from "../format";
import { useStore } from "../store";
import { type Action, lastSuccess, openAction } from "./action";
import { type Failure, type Progress, useProgress } from "./progress";

const SUCCESS_SHOWN_MS = 10_000;

const BUSY_WITH: Partial<Record<Progress["stage"], string>> = {
  counting: "Counting…",
  waiting: "Waiting for the cluster…",
  stopping: "Stopping after the step that is under way…",
};

function FailureNotice({ error, at, isInDoubt }: Failure) {
  const isOver = useServesSince(at) && isOutage(error);
  const reason = isOver
    ? `The cluster answers now. At ${clock(at)} the error was: ${explain(error)}`
    : explain(error);
  if (isInDoubt) {
    return (
      <p class="notice warn">
        <b>Outcome unknown.</b> It may have taken effect, in whole or in part, or may yet. Look before you repeat it.
        {" "}{reason}
      </p>
    );
  }
  return <p class={isOver ? "notice muted" : "notice bad"}><b>Not done.</b> {reason}</p>;
}

function Dialog({ action }: { action: Action }) {
  const { progress, tally, mustCount, run, stop, stopWaiting, forgetCount } = useProgress(action);
  const dialog = useRef<HTMLDialogElement>(null);
  const report = useRef<HTMLDivElement>(null);
  const isWaiting = progress.stage === "waiting" || progress.stage === "stopping";
  const offersStop = action.hasSteps && progress.stage === "waiting";
  const isBusy = isWaiting || progress.stage === "counting";
  const offersCount = mustCount && !isWaiting;
  const hasReported = progress.stage === "failed" || progress.stage === "reported";
  const outcome = progress.stage === "reported" ? progress.outcome : undefined;
  const isFinished = outcome && !outcome.isUnfinished;

  function close() {
    dialog.current?.close();
    openAction.set(undefined);
  }

  useLayoutEffect(() => {
    dialog.current?.showModal();
    const form = dialog.current?.querySelector("form");
    if (mustCount && form?.checkValidity()) run(new FormData(form));
  }, []);
  useLayoutEffect(() => {
    if (outcome?.tone === "good" && !outcome.details) {
      close();
      lastSuccess.set(outcome);
    } else if (progress.stage !== "asking") {
      // Off the buttons, so that a second Enter neither repeats the action nor closes its report.
      report.current?.focus();
    }
  }, [progress]);

  function onSubmit(event: SubmitEvent) {
    event.preventDefault();
    run(new FormData(event.target as HTMLFormElement));
  }

  // A page cannot always refuse Escape, so a dialog that has yet to report opens again.
  const onClose = () => openAction.value === action && (isWaiting ? dialog.current?.showModal() : close());

  return (
    <dialog ref={dialog} class="card" aria-labelledby="action-title" onClose={onClose}>
      <form class="stack" onSubmit={onSubmit} onInput={forgetCount} aria-busy={isBusy} autocomplete="off">
        <h2 id="action-title" class="name">{action.title}</h2>
        {!isFinished && <fieldset class="fields" disabled={isBusy}>{action.body}</fieldset>}
        <div ref={report} class="stack report" role="status" tabIndex={-1}>
          {isBusy && <p class="notice muted waiting">{BUSY_WITH[progress.stage]}</p>}
          {isWaiting && tally}
          {progress.stage === "counted" && <p class="notice preview">{progress.preview.text}</p>}
          {progress.stage === "failed" && <FailureNotice {...progress} />}
          {outcome && <p class={`notice ${outcome.tone}`}>{outcome.text}</p>}
          {outcome?.details}
        </div>
        <div class="heading pager">
          <button type="button" onClick={offersStop ? stop : isWaiting ? stopWaiting : close}>
            {offersStop ? "Stop" : isWaiting ? "Stop waiting" : hasReported ? "Close" : "Cancel"}
          </button>
          {!isFinished && (
            <button class={action.isDestructive && !offersCount ? "danger" : "primary"} disabled={isBusy}>
              {offersCount ? "Count" : action.verb}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}

/** The open action's dialog, or for a while the last one's success. */
export function Actions() {
  const action = useStore(openAction);
  const success = useStore(lastSuccess);
  useLayoutEffect(() => {
    const timer = setTimeout(() => lastSuccess.set(undefined), SUCCESS_SHOWN_MS);
    return () => clearTimeout(timer);
  }, [success]);
  useLayoutEffect(() => () => {
    openAction.set(undefined);
    lastSuccess.set(undefined);
  }, []);
  return (
    <>
      {action && <Dialog key={action} action={action} />}
      <div id="success" role="status">{success && <p class="notice good">{success.text}</p>}</div>
    </>
  );
}
