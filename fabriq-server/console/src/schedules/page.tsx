// The schedules, each with its next tick.

import { ActionButton } from "../actions/button";
import { listSchedules } from "../api/routes";
import type { Schedule } from "../api/types";
import { moment } from "../format";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { Filter, usePrefix } from "../shell/filter";
import { type Column, Empty, PageHeading, Table } from "../widgets";
import { changeSchedule, createSchedule, deleteSchedule } from "./actions";

const SHOWN_CHARACTERS = 80;

const COLUMNS: Column<Schedule>[] = [
  { title: "Name", look: "name", cell: ({ name }) => name },
  { title: "When", look: "name", cell: ({ cron, time_zone }) => <><code>{cron}</code> {time_zone}</> },
  { title: "To", look: "name medium", cell: ({ to }) => to },
  { title: "Body", look: "name wide", cell: ({ body }) => <code>{body.slice(0, SHOWN_CHARACTERS)}</code> },
  { title: "Next tick", look: "medium", cell: ({ next }) => (next ? moment(next) : "never") },
  {
    title: "",
    cell: (schedule) => (
      <div class="heading pager">
        <ActionButton action={() => changeSchedule(schedule)} look="quiet">Change</ActionButton>
        <ActionButton action={() => deleteSchedule(schedule)} look="quiet">Delete</ActionButton>
      </div>
    ),
  },
];

export function SchedulesPage() {
  const prefix = usePrefix();
  const reading = useReading("schedules", listSchedules);
  return (
    <>
      <PageHeading title="Schedules">
        <span class="summary" />
        <ActionButton action={createSchedule} look="primary">New schedule</ActionButton>
        <Filter />
      </PageHeading>
      <Live reading={reading}>
        {(schedules) => {
          const shown = schedules.filter(({ name }) => name.startsWith(prefix));
          return (
            <div class="card scrolls">
              {shown.length ? <Table columns={COLUMNS} rows={shown} identify={({ name }) => name} /> : (
                <Empty title={prefix ? `No schedule starts with “${prefix}”` : "No schedules"}>
                  A schedule pushes a message at regular times. You see those whose queue or topic you are an admin of.
                </Empty>
              )}
            </div>
          );
        }}
      </Live>
    </>
  );
}
