/** @import { Badge } from "./clusters.js" */
/** @import { Dot } from "./dot.js" */
import { TRAIL_POINTS } from "./dot.js";
import { DIRTY } from "./palette.js";

/**
 * @typedef {{dot: Dot, x: number, y: number}} Placed A dot and its pixel.
 * @typedef {{x: number, y: number, colour: string, age: number}} Ripple Its age runs from 0 to 1.
 */

/** Above this many dots in view they are drawn small, without glow or trail. */
const CROWD = 1200;
/** A badge is brighter for each digit of its count. */
const BADGE_FILLS = ["#16324a", "#1a4666", "#1d5f88", "#2178a8"];
const SHORTEST_TRAIL_STEP = 4;
const LONGEST_TRAIL_STEP = 80;
/** @type {Map<string, HTMLCanvasElement>} */
const sprites = new Map();

/** @param {string} colour @param {boolean} dirty @param {boolean} small @param {number} ratio */
function sprite(colour, dirty, small, ratio) {
  const key = `${colour} ${dirty} ${small} ${ratio}`;
  let canvas = sprites.get(key);
  if (canvas) return canvas;
  const half = small && !dirty ? 4 : 12;
  canvas = document.createElement("canvas");
  canvas.width = canvas.height = Math.ceil(2 * half * ratio);
  sprites.set(key, canvas);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.setTransform(ratio, 0, 0, ratio, canvas.width / 2, canvas.height / 2);
  /** @param {number} radius @param {string | CanvasGradient} fill */
  const disc = (radius, fill) => {
    pen.beginPath();
    pen.arc(0, 0, radius, 0, 2 * Math.PI);
    pen.fillStyle = fill;
    pen.fill();
  };
  if (dirty) {
    disc(9.5, `${DIRTY}40`);
    pen.strokeStyle = DIRTY;
    pen.lineWidth = 2;
    pen.stroke();
  } else if (!small) {
    const glow = pen.createRadialGradient(0, 0, 3, 0, 0, 11);
    glow.addColorStop(0, `${colour}50`);
    glow.addColorStop(1, `${colour}00`);
    disc(11, glow);
  }
  disc(small ? 3.4 : 5, "#08111c");
  disc(small ? 2.6 : 3.9, colour);
  return canvas;
}

/** @param {CanvasRenderingContext2D} pen @param {Placed[]} placed @param {number} scale pixels per world */
function paintTrails(pen, placed, scale) {
  pen.lineWidth = 2;
  for (const { dot, x, y } of placed) {
    let [fromX, fromY] = [x, y];
    pen.strokeStyle = dot.colour;
    for (let back = 0; back < dot.trail.length; back++) {
      const point = dot.trail[dot.trail.length - 1 - back];
      const [toX, toY] = [x + (point.x - dot.x) * scale, y + (point.y - dot.y) * scale];
      const step = Math.hypot(toX - fromX, toY - fromY);
      if (step > LONGEST_TRAIL_STEP) break;
      if (step < SHORTEST_TRAIL_STEP) continue;
      pen.globalAlpha = 0.7 * Math.max(0, 1 - (back + dot.progress) / TRAIL_POINTS);
      pen.beginPath();
      pen.moveTo(fromX, fromY);
      pen.lineTo(toX, toY);
      pen.stroke();
      [fromX, fromY] = [toX, toY];
    }
  }
}

/**
 * Writes how many dots share a pixel beside it, where no other text is.
 * @param {CanvasRenderingContext2D} pen
 * @param {Placed[]} placed
 * @param {L.Bounds[]} labels
 */
function paintCounts(pen, placed, labels) {
  /** @type {Map<string, {x: number, y: number, count: number}>} */
  const spots = new Map();
  for (const { x, y } of placed) {
    const key = `${Math.round(x)} ${Math.round(y)}`;
    spots.set(key, { x, y, count: (spots.get(key)?.count ?? 0) + 1 });
  }
  const taken = [...labels];
  pen.fillStyle = "#fff";
  for (const { x, y, count } of spots.values()) {
    if (count === 1) continue;
    const box = L.bounds([x + 6, y - 16], [x + 8 + pen.measureText(String(count)).width, y - 4]);
    if (taken.some((other) => other.overlaps(box))) continue;
    taken.push(box);
    pen.fillText(String(count), x + 6, y - 10);
  }
}

/** @param {CanvasRenderingContext2D} pen @param {Badge[]} badges */
function paintBadges(pen, badges) {
  pen.textAlign = "center";
  pen.lineWidth = 1.5;
  for (const { box, text, count, dirty } of badges) {
    const [corner, size, middle] = [box.getTopLeft(), box.getSize(), box.getCenter()];
    pen.beginPath();
    pen.roundRect(corner.x, corner.y, size.x, size.y, size.y / 2);
    pen.fillStyle = BADGE_FILLS[Math.min(String(count).length, BADGE_FILLS.length) - 1];
    pen.fill();
    pen.strokeStyle = dirty ? DIRTY : "#4fd8ff99";
    pen.stroke();
    pen.fillStyle = "#fff";
    pen.fillText(text, middle.x, middle.y + 0.5);
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {{placed: Placed[], badges: Badge[], labels: L.Bounds[], ripples: Ripple[], scale: number, ratio: number}} all
 */
export function paint(pen, { placed, badges, labels, ripples, scale, ratio }) {
  const crowded = placed.length > CROWD;
  pen.clearRect(0, 0, pen.canvas.width, pen.canvas.height);
  pen.save();
  pen.scale(ratio, ratio);
  if (!crowded) paintTrails(pen, placed, scale);
  pen.lineWidth = 1.5;
  for (const { x, y, colour, age } of ripples) {
    pen.globalAlpha = 1 - age;
    pen.strokeStyle = colour;
    pen.beginPath();
    pen.arc(x, y, 6 + 16 * Math.sqrt(age), 0, 2 * Math.PI);
    pen.stroke();
  }
  pen.restore();
  /** @type {Map<string, HTMLCanvasElement>} */
  const clean = new Map();
  for (const { dot, x, y } of placed) {
    const { dirty } = dot;
    let image = dirty ? sprite(dot.colour, true, crowded, ratio) : clean.get(dot.colour);
    if (!image) clean.set(dot.colour, (image = sprite(dot.colour, false, crowded, ratio)));
    const [left, top] = [x * ratio - image.width / 2, y * ratio - image.height / 2];
    // Whole pixels are much faster to copy; fractions make slow movement smooth.
    if (crowded) pen.drawImage(image, Math.round(left), Math.round(top));
    else pen.drawImage(image, left, top);
  }
  pen.save();
  pen.scale(ratio, ratio);
  pen.font = "600 11px sans-serif";
  pen.textBaseline = "middle";
  if (!crowded) paintCounts(pen, placed, labels);
  paintBadges(pen, badges);
  pen.restore();
}
