// An action is a question, perhaps with fields, and a change to make once it is answered. All changes are made so.

import type { ComponentChildren } from "preact";
import { Store } from "../store";

/** What an action really did. A plain success closes the dialog. A warning, or details, stay until they are read. */
export interface Outcome {
  tone: "good" | "warn";
  text: string;
  details?: ComponentChildren;
  /** Whether running it again goes on with the rest. The fields then stay, with their values. */
  isUnfinished?: boolean;
}

/** What a dry run has found. With a count of zero there is nothing to confirm. */
export interface Preview {
  count: number;
  text: string;
}

/** For an action that repeats a request until its work is done. */
export interface Steps {
  /** Once the user has pressed Stop, no further step is to begin. */
  isStopping: boolean;
  /** Shows how far it has come, until the action reports. */
  show(tally: ComponentChildren): void;
}

export interface Action {
  title: string;
  /** The label of the button that goes ahead. */
  verb: string;
  isDestructive?: boolean;
  /** Whether `run` heeds its `Steps`. The dialog then offers Stop, which lets the step under way end. */
  hasSteps?: boolean;
  /** What will happen, and the fields. */
  body: ComponentChildren;
  /** A dry run. With one, `run` is offered only once it has counted for the fields as they stand. */
  count?(signal: AbortSignal, form: FormData): Promise<Preview>;
  /** Makes the change. What it throws is shown above the buttons, and the fields keep their values. */
  run(signal: AbortSignal, form: FormData, steps: Steps): Promise<Outcome>;
}

/** The action whose dialog is open. It outlives the row or the page that began it. */
export const openAction = new Store<Action | undefined>(undefined);
/** The last plain success. */
export const lastSuccess = new Store<Outcome | undefined>(undefined);

export function begin(action: Action) {
  if (openAction.value) return;
  lastSuccess.set(undefined);
  openAction.set(action);
}

export const done = (text: string, details?: ComponentChildren): Outcome => ({ tone: "good", text, details });
export const warning = (text: string, details?: ComponentChildren): Outcome => ({ tone: "warn", text, details });
