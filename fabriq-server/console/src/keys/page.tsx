// The access keys, without their secrets.

import { ActionButton } from "../actions/button";
import { read } from "../api/request";
import { describeRights, ownKey } from "../api/session";
import type { Key } from "../api/types";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { Filter, usePrefix } from "../shell/filter";
import { Badge, type Column, Empty, PageHeading, Table } from "../widgets";
import { createKey, revokeKey } from "./actions";

const nameOf = ({ id, name }: Key) => (
  <div class="tagged">
    <div class="name">{name}<small class="muted">{id}</small></div>
    {id === ownKey.value?.id && <Badge tone="good">yours</Badge>}
  </div>
);

const COLUMNS: Column<Key>[] = [
  { title: "Key", cell: nameOf },
  { title: "Rights", look: "name", cell: (key) => describeRights(key.rights) },
  { title: "Made", look: "medium", cell: ({ created_at }) => created_at?.slice(0, 10) ?? "with the cluster" },
  {
    title: "",
    look: "number",
    cell: (key) => key.created_at && <ActionButton action={() => revokeKey(key)} look="quiet">Revoke</ActionButton>,
  },
];

export function KeysPage() {
  const prefix = usePrefix();
  const reading = useReading("keys", (signal) => read<{ keys: Key[] }>("keys", signal));
  return (
    <>
      <PageHeading title="Keys">
        <span class="summary" />
        <ActionButton action={createKey} look="primary">New key</ActionButton>
        <Filter />
      </PageHeading>
      <Live reading={reading}>
        {({ keys }) => {
          const rows = keys.filter(({ name }) => name.startsWith(prefix));
          return (
            <div class="card scrolls">
              {rows.length
                ? <Table columns={COLUMNS} rows={rows} identify={(key) => key.id} />
                : <Empty title={`No key's name starts with “${prefix}”`} />}
            </div>
          );
        }}
      </Live>
    </>
  );
}
