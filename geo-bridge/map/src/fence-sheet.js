/** @import { Table } from "./api.js" */
/** @import { Fences } from "./fences.js" */
/** @import { Area, Watch } from "./types.js" */
import { messageOf } from "./api.js";
import { areaOf } from "./areas.js";
import { byId, field, setText, showFacts, toast } from "./dom.js";
import { paddingBeside } from "./free-space.js";
import { formatProperties } from "./properties.js";
import { Reshaping } from "./reshaping.js";
import { factsOf, shapeOf } from "./watch-facts.js";

const CONFLICT = "Someone else has reshaped this fence. Save again to replace their shape, or cancel to keep it.";

/** The chosen watch: what it is for, and its reshaping. */
export class FenceSheet {
  /** @type {Watch | null} */ #watch = null;
  /** @type {Reshaping | null} */ #draft = null;
  /** The stored area that the draft is meant to replace, as JSON. */ #replaces = "";
  #busy = false;
  #table;
  #map;
  #fences;

  /** @param {Table} table @param {L.Map} map @param {Fences} fences */
  constructor(table, map, fences) {
    this.#table = table;
    this.#map = map;
    this.#fences = fences;
    byId("close-fence").onclick = () => this.leave();
    byId("reshape").onclick = () => this.#reshape();
    byId("reshape-save").onclick = () => this.#save();
    byId("reshape-cancel").onclick = () => this.#endDraft();
  }

  get isReshaping() {
    return Boolean(this.#draft);
  }

  get hasChanges() {
    return Boolean(this.#draft?.isChanged);
  }

  /** @param {Watch} watch */
  open(watch) {
    this.#watch = watch;
    this.#endDraft();
  }

  /** Moves the map so that some bounds fill what the sheet leaves of it. @param {L.LatLngBounds} bounds */
  frame(bounds) {
    this.#map.fitBounds(bounds, { ...paddingBeside(byId("fence-sheet"), this.#map), animate: false });
  }

  /** Takes up the newest listing. */
  refresh() {
    if (!this.#watch || this.#busy) return;
    const { name } = this.#watch;
    const watch = this.#fences.get(name)?.watch;
    if (watch === this.#watch) return;
    const fate = this.#fences.hasMore ? "is no longer among the listed fences" : "was removed or has expired";
    if (!watch) toast(`“${name}” ${fate}.`);
    this.#watch = watch ?? null;
    if (watch) this.#render();
    else this.#endDraft();
  }

  /** Closes it, unless the user wants to keep their draft. @returns {boolean} whether it is closed */
  leave() {
    if (this.hasChanges && !confirm("Discard the fence's new shape?")) return false;
    this.#watch = null;
    this.#endDraft();
    return true;
  }

  #reshape() {
    if (!this.#watch) return;
    const area = areaOf(this.#watch);
    this.#replaces = JSON.stringify(area);
    this.#draft = new Reshaping(area, this.#map, () => this.#render());
    this.#render();
  }

  #endDraft() {
    this.#draft?.end();
    this.#draft = null;
    setText("reshape-error", "");
    this.#render();
  }

  async #save() {
    const [watch, draft] = [this.#watch, this.#draft];
    if (!watch || !draft) return;
    this.#busy = true;
    setText("reshape-error", "");
    this.#render();
    try {
      await this.#replace(watch.name, draft.area);
      if (draft === this.#draft) this.#endDraft();
    } catch (error) {
      if (draft === this.#draft) setText("reshape-error", messageOf(error));
      else toast(`The fence was not reshaped: ${messageOf(error)}`);
    }
    this.#busy = false;
    this.#render();
    this.#fences.relist();
  }

  /** Reads the watch afresh, so as to undo nobody's change to it. @param {string} name @param {Area} area */
  async #replace(name, area) {
    const current = await this.#fences.read(name);
    if (!current) throw new Error("This fence is no longer listed.");
    const stored = JSON.stringify(areaOf(current));
    if (stored !== this.#replaces) {
      this.#replaces = stored;
      throw new Error(CONFLICT);
    }
    await this.#table.reshape(current, area);
  }

  #render() {
    const [watch, draft] = [this.#watch, this.#draft];
    byId("fence-sheet").hidden = !watch;
    if (!watch) return;
    setText("fence-title", watch.name);
    setText("fence-shape", shapeOf(watch));
    const facts = factsOf({ ...watch, ...draft?.area });
    showFacts("fence-facts", draft ? facts.filter(([name]) => name === "Radius") : facts);
    setText("fence-properties", watch.properties && !draft ? formatProperties(watch.properties) : "");
    const help = draft?.isCrowded ? "Zoom in to drag its corners." : "Drag the white handles, then save.";
    setText("reshape-help", draft ? help : "");
    byId("reshape").hidden = Boolean(draft || watch.near);
    byId("reshape-save").hidden = byId("reshape-cancel").hidden = !draft;
    field("reshape-save").disabled = this.#busy || !this.hasChanges;
  }
}
