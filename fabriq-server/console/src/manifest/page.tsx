// The cluster's queues, topics, schedules and watches as one TOML file, and applying such a file.

import { type Action, done } from "../actions/action";
import { ActionButton } from "../actions/button";
import { Check, textOf } from "../actions/fields";
import { longChange, longRead } from "../api/request";
import { plural } from "../format";
import { Live } from "../live/live";
import { useReading } from "../live/reading";
import { Empty, PageHeading } from "../widgets";

/** Reading it takes all of the catalog. */
const EVERY_MS = 30_000;

interface Changes {
  changes: string[];
}

const readManifest = async (signal: AbortSignal) => (await longRead<{ toml: string }>("manifest", signal)).toml;
const requestOf = (form: FormData) => ({ toml: textOf(form, "toml"), prune: form.has("prune") });

const ManifestFields = ({ toml }: { toml: string }) => (
  <>
    <label class="field whole">
      Edit it, or paste another
      <textarea name="toml" rows={14} spellcheck={false} defaultValue={toml} />
    </label>
    <Check name="prune" label="Also delete what it does not have" />
  </>
);

function apply(current: string): Action {
  /** As they were shown. The node makes no others. */
  let changes: string[] = [];
  return {
    title: "Apply a manifest",
    verb: "Apply",
    isDestructive: true,
    body: <ManifestFields toml={current} />,
    async count(signal, form) {
      ({ changes } = await longRead<Changes>("manifest", signal, { ...requestOf(form), dry_run: true }));
      const lines = [`${plural(changes.length, "change")} would be made.`, ...changes];
      return { count: changes.length, text: lines.join("\n") };
    },
    async run(signal, form) {
      await longChange("manifest", signal, { ...requestOf(form), changes });
      return done(`Made ${plural(changes.length, "change")}.`, <pre>{changes.join("\n")}</pre>);
    },
  };
}

function save(toml: string) {
  const href = URL.createObjectURL(new Blob([toml], { type: "application/toml" }));
  Object.assign(document.createElement("a"), { href, download: "fabriq.toml" }).click();
  URL.revokeObjectURL(href);
}

export function ManifestPage() {
  const reading = useReading("manifest", readManifest, EVERY_MS);
  return (
    <Live reading={reading}>
      {(toml) => (
        <>
          <PageHeading title="Manifest">
            <span class="summary">All that your key may see, read every 30 s</span>
            <button type="button" onClick={() => save(toml)}>Download</button>
            <ActionButton action={() => apply(toml)} look="primary">Apply</ActionButton>
          </PageHeading>
          <div class="card">
            {toml ? <pre id="manifest">{toml}</pre> : <Empty title="No queues, topics, schedules or watches" />}
          </div>
        </>
      )}
    </Live>
  );
}
