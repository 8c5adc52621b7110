// The forms that narrow a list of messages: by a filter, or to one id.

import type { ComponentChildren } from "preact";
import { Field, textOf } from "../actions/fields";
import { SearchForm } from "../shell/search-form";
import { HeaderFields, headerRowsIn } from "./header-fields";
import { headerRowsOf, setTerms, subjectOf, type Terms } from "./view";

const STATES = { "": "Any", ready: "Ready", leased: "Leased", delayed: "Delayed", "behind-key": "Behind its key" };

interface FormProps {
  id: string;
  terms: Terms;
  read: (form: FormData) => Partial<Terms>;
  children: ComponentChildren;
}

const TermsForm = ({ terms, ...form }: FormProps) =>
  <SearchForm {...form} subject={subjectOf(terms)} subjectOf={subjectOf} search={setTerms} />;

export const IdForm = ({ terms }: { terms: Terms }) => (
  <TermsForm id="by-id" terms={terms} read={(form) => ({ id: textOf(form, "id").trim() })}>
    <input name="id" defaultValue={terms.id} aria-label="Id" placeholder="Id, fabriq's or SQS's" spellcheck={false} />
    <button>Find</button>
  </TermsForm>
);

export function FilterForm({ terms }: { terms: Terms }) {
  function read(form: FormData) {
    const error = textOf(form, "error");
    return {
      state: textOf(form, "state"),
      key: textOf(form, "key"),
      error,
      // A text to look for replaces the error that was picked from the groups.
      group: error ? "" : terms.group,
      older_than: textOf(form, "older_than").trim(),
      newer_than: textOf(form, "newer_than").trim(),
      headers: String(new URLSearchParams(headerRowsIn(form))),
    };
  }
  return (
    <TermsForm id="by-filter" terms={terms} read={read}>
      <label class="field">
        State
        <select name="state">
          {Object.entries(STATES).map(([state, label]) =>
            <option value={state} selected={state === terms.state}>{label}</option>)}
        </select>
      </label>
      <Field name="key" label="Key" defaultValue={terms.key} />
      <Field name="error" label="Error contains" defaultValue={terms.error} />
      <Field name="older_than" label="Older than" placeholder="such as 2h" defaultValue={terms.older_than} />
      <Field name="newer_than" label="Newer than" placeholder="such as 7d" defaultValue={terms.newer_than} />
      <div class="last">
        <HeaderFields title="Headers" initial={headerRowsOf(terms)} />
        {subjectOf(terms) && <button type="button" class="quiet" onClick={() => setTerms({})}>Clear</button>}
        <button>Search</button>
      </div>
    </TermsForm>
  );
}
