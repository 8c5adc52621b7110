// Reads a polygon's ring as the bridge does, in earth/ring.rs.

/** Whether an edge goes from one spelling of 180 degrees to the other. @param {number} from @param {number} to */
const isSeam = (from, to) => Math.abs(from) === 180 && to === -from;

/** @param {number[][]} ring @param {boolean} shortest @param {boolean} keepsFullWidth */
function withoutJumps(ring, shortest, keepsFullWidth) {
  let shift = 0;
  return ring.map(([lon, lat], index) => {
    const [from] = ring[index - 1] ?? [lon];
    const jumps = isSeam(from, lon) ? !keepsFullWidth : shortest;
    if (jumps && Math.abs(lon - from) > 180) shift -= 360 * Math.sign(lon - from);
    return [lon + shift, lat];
  });
}

/** Twice the area between a line and the equator, with a sign. @param {number[][]} line */
const sweep = (line) =>
  line.slice(1).reduce((sum, [x, y], index) => sum + (line[index][1] + y) * (x - line[index][0]), 0);

/** How far east of its start a line ends. @param {number[][]} line */
const gap = (line) => line[line.length - 1][0] - line[0][0];

/** @param {number[][]} line */
const enclosesSomething = (line) => gap(line) === 0 && Math.abs(sweep(line)) > 2e-9;

/** Whether it comes along 180, goes to the other spelling of that, and turns back along it. @param {number[][]} ring */
function hasFullWidthSide(ring) {
  const corners = ring.slice(1).filter(([lon, lat], index) => lon !== ring[index][0] || lat !== ring[index][1]);
  return corners.some((before, index) => {
    const [from, to, after] = [1, 2, 3].map((step) => corners[(index + step) % corners.length]);
    const turnsBack = before[0] === from[0] && after[0] === to[0] && (before[1] - from[1]) * (after[1] - to[1]) > 0;
    return Math.abs(to[0] - from[0]) === 360 && turnsBack;
  });
}

/**
 * A ring to draw as it is. One that goes round the earth is closed over the nearer pole.
 * @param {number[][]} ring
 * @param {"shortest"} [edges] Without it, an edge is straight between its longitudes.
 */
export function unrolled(ring, edges) {
  const [short, wide] = [false, true].map((keepsFullWidth) => withoutJumps(ring, edges === "shortest", keepsFullWidth));
  if (enclosesSomething(wide) && (!enclosesSomething(short) || hasFullWidthSide(ring))) return wide;
  if (gap(short) === 0) return short;
  const [[first], pole] = [short[0], sweep(short) / gap(short) < 0 ? -90 : 90];
  return [...short, [first + gap(short), pole], [first, pole], short[0]];
}
