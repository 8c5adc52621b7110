// Samples drawn by uPlot, at the size that the style sheet gives their box.

import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { GAP_MS, type Measure, type Sample } from "./history";

const SPAN_MIN_MS = 20_000;

/** A canvas cannot use the style sheet's variables, so it asks for their values each time that it draws. */
export const colour = (name: string, opacity = "") => () =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim() + opacity;

/** An empty sample in each gap breaks the lines there. */
function columnsOf(samples: Sample[], measures: Measure[]): uPlot.AlignedData {
  const spaced = samples.flatMap((sample, index): Sample[] =>
    (index > 0 && sample.at - samples[index - 1].at > GAP_MS ? [{ at: sample.at - 1 }, sample] : [sample]));
  return [spaced.map(({ at }) => at), ...measures.map((measure) => spaced.map((sample) => sample[measure] ?? null))];
}

const optionsOf = (measures: Measure[], least: number): Omit<uPlot.Options, "width" | "height"> => ({
  ms: 1,
  legend: { show: false },
  scales: {
    x: { range: ({ data: [times] }) => {
      const last = times[times.length - 1] ?? Date.now();
      return [Math.min(times[0] ?? last, last - SPAN_MIN_MS), last];
    } },
    y: { range: (_plot, _min, max) => [0, Math.max(least, (max ?? 0) * 1.1)] },
  },
  series: [{}, ...measures.map((measure) =>
    ({ stroke: colour(measure), fill: colour(measure, "17"), width: 1.5, points: { show: false } }))],
});

interface Props {
  look: string;
  samples: Sample[];
  /** The last is drawn on top. This and the following are read once. */
  measures: Measure[];
  /** The top of the scale is at least this. */
  least?: number;
  options: Partial<uPlot.Options>;
}

export function Plot({ look, samples, measures, least = 2, options }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>();

  useLayoutEffect(() => {
    const all = { width: 100, height: 100, ...optionsOf(measures, least), ...options };
    const made = new uPlot(all, columnsOf(samples, measures), box.current!);
    plot.current = made;
    const resizes = new ResizeObserver(([{ contentRect: { width, height } }]) => {
      if (width) made.setSize({ width, height });
    });
    resizes.observe(box.current!);
    const scheme = matchMedia("(prefers-color-scheme: light)");
    scheme.onchange = () => made.redraw();
    return () => {
      scheme.onchange = null;
      resizes.disconnect();
      made.destroy();
    };
  }, []);

  useLayoutEffect(() => plot.current?.setData(columnsOf(samples, measures)), [samples]);
  return <div ref={box} class={`plot ${look}`} aria-hidden="true" />;
}
