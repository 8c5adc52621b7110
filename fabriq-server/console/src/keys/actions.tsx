// Making and revoking access keys.

import { type Action, done, warning } from "../actions/action";
import { NameField, Rows, rowsOf, textOf } from "../actions/fields";
import { Secret } from "../actions/secret";
import { change } from "../api/request";
import { describeRights, ownKey } from "../api/session";
import type { Key, Link, Revocation, Right } from "../api/types";

const SCOPES = ["see", "push", "pop", "admin"];

const RightFields = () => (
  <Rows title="Rights" noun="right" initial={[SCOPES[0]]} blank={SCOPES[0]}>
    {() => (
      <>
        <select name="scope" aria-label="Scope">{SCOPES.map((scope) => <option>{scope}</option>)}</select>
        <input name="names" aria-label="On" placeholder="orders, shop.* or *" pattern="[\w.\-]*\*?" required />
      </>
    )}
  </Rows>
);

const rightOf = ([scope, names]: [string, string]): Right =>
  (names.endsWith("*") ? { scope, prefix: names.slice(0, -1) } : { scope, name: names });

export const createKey = (): Action => ({
  title: "New key",
  verb: "Create",
  body: (
    <>
      <NameField name="name" label="Name" />
      <RightFields />
      <p class="muted">
        A right is on one name, or with <code>*</code> on every name that starts so. <code>admin</code> includes the
        other scopes. Rights cannot be changed later, and revoking your key revokes this one too.
      </p>
    </>
  ),
  async run(signal, form) {
    const body = { name: textOf(form, "name"), rights: rowsOf(form, "scope", "names").map(rightOf) };
    const { id, name, rights, secret } = await change<Key & { secret: string }>("POST", "keys", signal, body);
    const text = `Created ${name}, with ${describeRights(rights)}. Copy it now: its secret is never shown again.`;
    return done(text, <Secret text={`${id}:${secret}`} />);
  },
});

function describeLink({ kind, from, to, name }: Link) {
  if (kind === "subscription") return `the subscription of ${to} to the topic ${from}`;
  if (kind === "dead_letter") return `${to} as the dead-letter queue of ${from}`;
  if (kind === "webhook") return `the webhook of ${from}, at ${to}`;
  if (kind === "schedule") return `the schedule ${from}, which pushes to ${to}`;
  return `the ${kind} ${name ?? ""} from ${from} to ${to}`;
}

const Aftermath = ({ keys, links }: Revocation) => (
  <ul>
    {keys.map(({ id, name }) => <li>Also revoked: {name} ({id})</li>)}
    {links.map((link) => <li>Still stands: {describeLink(link)}</li>)}
  </ul>
);

export const revokeKey = ({ id, name }: Key): Action => ({
  title: `Revoke ${name}?`,
  verb: "Revoke",
  isDestructive: true,
  body: (
    <>
      <p>Programs that use <code>{id}</code> are cut off at once, and so are those with a key that it made.</p>
      {id === ownKey.value?.id && <p class="notice warn">You are signed in with this key, and will be signed out.</p>}
    </>
  ),
  async run(signal) {
    const revocation = await change<Revocation | undefined>("DELETE", `keys/${encodeURIComponent(id)}`, signal);
    if (!revocation) return done(`Revoked ${name}.`);
    return (revocation.links.length ? warning : done)(`Revoked ${name}.`, <Aftermath {...revocation} />);
  },
});
