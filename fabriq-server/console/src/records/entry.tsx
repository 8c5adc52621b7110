// One record in a list: a line that opens to all of it.

import { useState } from "preact/hooks";
import type { TopicRecord } from "../api/types";
import { moment, span } from "../format";
import { Body, Glimpse, Verbatim } from "../messages/entry";
import { headerLines, startOf } from "../messages/text";
import { Fact } from "../widgets";
import { addressOfRecords } from "./view";

interface Props {
  topic: string;
  record: TopicRecord;
}

function Inside({ topic, record }: Props) {
  const { partition, offset, time, key, key_base64, headers } = record;
  const lines = headerLines(headers).join("\n");
  const here = { partition: String(partition), offset: String(offset) };
  return (
    <>
      <dl class="facts">
        <Body message={record} />
        <Fact title="Headers">{lines && <Verbatim text={lines} />}</Fact>
        <Fact title={key_base64 ? "Key, in Base64" : "Key"}>{key && <Verbatim text={key_base64 ?? key} />}</Fact>
        <Fact title="Time, in UTC">{time}</Fact>
      </dl>
      <div class="tagged controls">
        <a class="name" href={addressOfRecords(topic, here)}>Read its partition from here</a>
        {key && !key_base64 && <a class="name" href={addressOfRecords(topic, { key })}>Find all with its key</a>}
      </div>
    </>
  );
}

export function RecordEntry({ topic, record }: Props) {
  const { partition, offset, time, key, key_base64 } = record;
  const [isOpen, setOpen] = useState(false);
  return (
    <details class="message record" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Glimpse message={record} />
        <span class="muted number medium">{span(Date.now() - Date.parse(time))} old</span>
        <span class="standing">
          {moment(time)} · partition {partition}, offset {offset}
          {key && (key_base64 ? " · binary key" : ` · key ${startOf(key)}`)}
        </span>
      </summary>
      {isOpen && <Inside topic={topic} record={record} />}
    </details>
  );
}
