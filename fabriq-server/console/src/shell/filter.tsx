// The field that narrows a list to the names with some start.

import { useLayoutEffect, useRef } from "preact/hooks";
import { useStore } from "../store";
import { route, setQuery } from "./route";

const HINT = "Names starting with…";
const TYPING_PAUSE_MS = 200;

export const usePrefix = () => useStore(route).query.get("prefix") ?? "";

/** `/` gives it the focus. */
export function Filter() {
  const prefix = usePrefix();
  const field = useRef<HTMLInputElement>(null);
  const timer = useRef(0);

  useLayoutEffect(() => {
    if (field.current && field.current.value.trim() !== prefix) field.current.value = prefix;
  }, [prefix]);

  useLayoutEffect(() => {
    function onKey(event: KeyboardEvent) {
      const isTyping = event.target instanceof HTMLInputElement && event.target.type !== "checkbox";
      if (event.key !== "/" || isTyping || document.querySelector("dialog[open]")) return;
      event.preventDefault();
      field.current?.focus();
    }
    addEventListener("keydown", onKey);
    return () => {
      removeEventListener("keydown", onKey);
      clearTimeout(timer.current);
    };
  }, []);

  function onInput() {
    const typed = field.current?.value.trim() ?? "";
    clearTimeout(timer.current);
    timer.current = setTimeout(() => setQuery({ prefix: [typed], cursor: [] }), TYPING_PAUSE_MS);
  }

  return <input ref={field} id="filter" type="search" placeholder={HINT} aria-label={HINT} onInput={onInput} />;
}
