// A queue's settings, as facts and as fields.

import { Check, Field, textOf } from "../actions/fields";
import type { Settings } from "../api/types";
import { bytes, whole } from "../format";
import { Fact, QueueLink } from "../widgets";

interface Setting {
  name: keyof Settings;
  label: string;
  kind: "text" | "number" | "check";
  /** What an empty field means. Without it, the setting must have a value. */
  none?: string;
  hint?: string;
}

const SETTINGS: Setting[] = [
  { name: "lease", label: "Lease", kind: "text", hint: "How long a silent consumer keeps a message" },
  { name: "delay", label: "Delay", kind: "text", hint: "For messages with no delay of their own" },
  { name: "max_attempts", label: "Max attempts", kind: "number", none: "no limit", hint: "Needs a dead-letter queue" },
  { name: "dead_letter", label: "Dead-letter queue", kind: "text", none: "none", hint: "It must exist" },
  { name: "backoff", label: "Back-off", kind: "text", hint: "The first wait before a retry" },
  { name: "max_backoff", label: "Longest back-off", kind: "text" },
  { name: "max_messages", label: "Max messages", kind: "number", none: "no limit" },
  { name: "max_bytes", label: "Max size in bytes", kind: "number", none: "no limit" },
  { name: "rate", label: "Rate", kind: "text", none: "no limit", hint: "Such as 10/s, for all consumers together" },
  { name: "max_leased", label: "Max leased", kind: "number", none: "no limit" },
  { name: "retention", label: "Retention", kind: "text", none: "for ever" },
  { name: "dedup_window", label: "Dedup window", kind: "text" },
  { name: "webhook", label: "Webhook", kind: "text", none: "none", hint: "A URL at a host that the operator allows" },
  { name: "retry_at_once", label: "The first retry does not wait", kind: "check" },
  { name: "dead_letter_expired", label: "Dead-letter what expires", kind: "check" },
  { name: "paused", label: "Deliveries are paused", kind: "check" },
];

/** What a new queue's fields start with. Only what differs from these is sent. */
export const DEFAULTS: Settings = {
  lease: "30s",
  delay: "0s",
  max_attempts: null,
  dead_letter: null,
  backoff: "1s",
  max_backoff: "5m",
  max_messages: null,
  max_bytes: null,
  rate: null,
  max_leased: null,
  webhook: null,
  retention: null,
  dedup_window: "5m",
  retry_at_once: true,
  dead_letter_expired: false,
  paused: false,
};

export const SettingFields = ({ settings }: { settings: Settings }) => (
  <>
    {SETTINGS.map(({ name, label, kind, none, hint }) => (kind === "check"
      ? <Check name={name} label={label} defaultChecked={settings[name] === true} />
      : (
        <Field
          name={name} label={label} hint={hint} placeholder={none} required={!none}
          type={kind} min={0} defaultValue={String(settings[name] ?? "")}
        />
      )))}
  </>
);

function valueOf(form: FormData, { name, kind }: Setting) {
  if (kind === "check") return form.has(name);
  const text = textOf(form, name).trim();
  if (!text) return null;
  return kind === "number" ? Number(text) : text;
}

/** The settings whose fields were changed, so that someone else's change to the others stands. */
export function changedSettings(form: FormData, before: Settings) {
  const changed = SETTINGS.filter((setting) => valueOf(form, setting) !== before[setting.name]);
  const body = Object.fromEntries(changed.map((setting) => [setting.name, valueOf(form, setting)]));
  // A back-off that comes alone turns this off.
  if ("backoff" in body) body.retry_at_once = form.has("retry_at_once");
  return { body, labels: changed.map(({ label }) => label) };
}

function backoffOf({ backoff, max_backoff, retry_at_once }: Settings) {
  if (backoff === "0s") return "none";
  return `${retry_at_once ? "one retry at once, then " : ""}${backoff}, up to ${max_backoff}`;
}

export const SettingFacts = ({ settings }: { settings: Settings }) => (
  <dl class="facts">
    <Fact title="Lease">{settings.lease}</Fact>
    <Fact title="Max attempts">{settings.max_attempts ? whole(settings.max_attempts) : "no limit"}</Fact>
    <Fact title="Dead-letter queue">{settings.dead_letter ? <QueueLink name={settings.dead_letter} /> : "none"}</Fact>
    <Fact title="Back-off">{backoffOf(settings)}</Fact>
    <Fact title="Delay">{settings.delay === "0s" ? "none" : settings.delay}</Fact>
    <Fact title="Retention">{settings.retention ?? "for ever"}</Fact>
    <Fact title="What expires">
      {settings.retention && (settings.dead_letter_expired ? "is dead-lettered" : "is dropped")}
    </Fact>
    <Fact title="Max messages">{settings.max_messages ? whole(settings.max_messages) : "no limit"}</Fact>
    <Fact title="Max size">{settings.max_bytes ? bytes(settings.max_bytes) : "no limit"}</Fact>
    <Fact title="Rate">{settings.rate ?? "no limit"}</Fact>
    <Fact title="Max leased">{settings.max_leased ? whole(settings.max_leased) : "no limit"}</Fact>
    <Fact title="Dedup window">{settings.dedup_window}</Fact>
    <Fact title="Webhook">{settings.webhook ?? "none"}</Fact>
  </dl>
);
