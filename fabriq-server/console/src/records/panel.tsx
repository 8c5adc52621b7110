// A look into a retained topic's records, which moves no group.

import { useState } from "preact/hooks";
import { Field, textOf, TimeField, timeOf } from "../actions/fields";
import { PageSize } from "../messages/panel";
import { pageSizeOf } from "../messages/view";
import { route } from "../shell/route";
import { SearchForm } from "../shell/search-form";
import { useStore } from "../store";
import { Heading } from "../widgets";
import { PointField, pointOf } from "./point";
import { Results } from "./results";
import { setTerms, subjectOf, type Terms, termsOf } from "./view";

function read(form: FormData): Terms {
  const from = pointOf(form, "from");
  return {
    partition: textOf(form, "partition"),
    offset: textOf(form, "offset"),
    from: from === "earliest" ? "" : from,
    to: timeOf(form, "to"),
    key: textOf(form, "key"),
  };
}

export function RecordPanel({ name, partitions }: { name: string; partitions: number }) {
  const { query } = useStore(route);
  const terms = termsOf(query);
  const subject = subjectOf(terms);
  const size = pageSizeOf(query);
  // The same terms search again: "some time ago" has moved since.
  const [searches, setSearches] = useState(0);
  function search(typed: Terms) {
    setTerms(typed);
    setSearches(searches + 1);
  }
  return (
    <section id="records" class="card">
      <Heading title="Records"><span class="summary" /><PageSize size={size} /></Heading>
      <SearchForm id="by-place" subject={subject} subjectOf={subjectOf} read={read} search={search}>
        <Field name="key" label="Key" defaultValue={terms.key} />
        <div class="pair">
          <Field
            name="partition" label="Partition" type="number" min={0} max={partitions - 1} placeholder="all"
            defaultValue={terms.partition}
          />
          <Field name="offset" label="From offset" type="number" min={0} defaultValue={terms.offset} />
        </div>
        <PointField name="from" label="From" initial={terms.from || "earliest"} />
        <TimeField name="to" label="Before" initial={terms.to} />
        <div class="heading pager">
          {subject && <button type="button" class="quiet" onClick={() => setTerms({})}>Clear</button>}
          <button>Search</button>
        </div>
      </SearchForm>
      <Results key={`${searches} ${subject}`} name={name} terms={terms} size={size} cursors={query.getAll("cursor")} />
    </section>
  );
}
