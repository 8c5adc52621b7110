// A form whose terms the address holds.

import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";

interface Props<Terms> {
  id: string;
  /** Of the terms in the address. */
  subject: string;
  /** The same for equal terms. */
  subjectOf: (terms: Terms) => string;
  read: (form: FormData) => Terms;
  search: (terms: Terms) => void;
  children: ComponentChildren;
}

/** Its fields start again when something else changes the terms. Its own change leaves the focus where it is. */
export function SearchForm<Terms>({ id, subject, subjectOf, read, search, children }: Props<Terms>) {
  const shown = useRef({ subject: "", generation: 0 }).current;
  if (shown.subject !== subject) {
    shown.subject = subject;
    shown.generation += 1;
  }
  function onSubmit(event: SubmitEvent) {
    event.preventDefault();
    const typed = read(new FormData(event.target as HTMLFormElement));
    shown.subject = subjectOf(typed);
    search(typed);
  }
  return <form key={shown.generation} id={id} role="search" autocomplete="off" onSubmit={onSubmit}>{children}</form>;
}
