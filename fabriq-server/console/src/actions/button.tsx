import { type Action, begin } from "./action";

interface Props {
  /** Called at the click, so the dialog keeps what the user saw then. */
  action: () => Action;
  look?: "primary" | "quiet";
  children: string;
}

export const ActionButton = ({ action, look, children }: Props) =>
  <button type="button" class={look} onClick={() => begin(action())}>{children}…</button>;
