// The charts of a queue, or of several together.

import { useState } from "preact/hooks";
import uPlot from "uplot";
import { clock, rate, short, span, whole } from "../format";
import type { Measure, Sample } from "./history";
import { colour, Plot } from "./plot";

const BARE: Partial<uPlot.Options> = {
  axes: [{ show: false }, { show: false }],
  cursor: { show: false },
  padding: [1, 0, 1, 0],
};
const AXIS: uPlot.Axis = {
  stroke: colour("faint"),
  font: "10.5px Inter, system-ui, sans-serif",
  ticks: { show: false },
};
/** Steps that are round as times, from a second to a year. */
const TIME_STEPS_MS = [
  ...[1, 2, 5, 10, 20, 30].flatMap((count) => [count * 1000, count * 60_000]),
  ...[1, 2, 6, 12, 24, 48, 120, 240, 720, 2400, 8760].map((hours) => hours * 3_600_000),
].sort((a, b) => a - b);
const COUNT_STEPS = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();
const TIME_LABEL_WIDTH_PX = 52;

/** Leaves out a label that the right edge would cut. */
const timeLabels = (plot: uPlot, times: number[]) => times.map((time) =>
  (plot.valToPos(time, "x") + TIME_LABEL_WIDTH_PX / 2 < plot.bbox.width / uPlot.pxRatio ? clock(time) : ""));

export const Sparkline = (props: { samples: Sample[]; measures: Measure[] }) =>
  <Plot look="spark" options={BARE} {...props} />;

interface Props {
  title: string;
  samples: Sample[];
  series: [Measure, string][];
  format: (value: number) => string;
  isTime?: boolean;
}

/** Its legend gives the latest values, or those under the pointer. */
function Chart({ title, samples, series, format, isTime }: Props) {
  const [pointedAt, setPointedAt] = useState<number>();
  const pointed = samples.find(({ at }) => at === pointedAt);
  const shown = pointed ?? samples.at(-1);
  const options: Partial<uPlot.Options> = {
    padding: [8, 0, 0, 0],
    cursor: { y: false, points: { show: false }, drag: { x: false, setScale: false } },
    hooks: { setCursor: [({ data, cursor }) => setPointedAt(data[0][cursor.idx ?? -1])] },
    axes: [
      { ...AXIS, size: 22, space: 90, grid: { show: false }, values: timeLabels },
      {
        ...AXIS,
        size: isTime ? 50 : 38,
        space: 24,
        grid: { stroke: colour("rule"), width: 1 },
        values: (_, levels) => levels.map(isTime ? span : short),
        incrs: isTime ? TIME_STEPS_MS : COUNT_STEPS,
      },
    ],
  };
  const measures = series.map(([measure]) => measure).reverse();
  return (
    <figure class="card chart">
      <figcaption>{title}{pointed && <span>at {clock(pointed.at)}</span>}</figcaption>
      <div class="legend">
        {series.map(([measure, label]) => (
          <div class={measure}>
            <b>{shown?.[measure] === undefined ? "–" : format(shown[measure])}</b><span>{label}</span>
          </div>
        ))}
      </div>
      <Plot look="full" samples={samples} measures={measures} least={isTime ? 2000 : 2} options={options} />
    </figure>
  );
}

const DEPTH: Props["series"] = [["ready", "ready"], ["leased", "leased"], ["delayed", "delayed"]];
const RATES: Props["series"] = [["pushed", "pushed"], ["acked", "acked"], ["dead_lettered", "dead"]];
const AGE: Props["series"] = [["oldest_age_ms", "waiting"]];

/** Depth, rates and age, side by side. */
export const QueueCharts = ({ samples }: { samples: Sample[] }) => (
  <div class="charts">
    <Chart title="Depth" samples={samples} series={DEPTH} format={whole} />
    <Chart title="Messages a second" samples={samples} series={RATES} format={rate} />
    <Chart title="Oldest ready message" samples={samples} series={AGE} format={span} isTime />
  </div>
);
