// Each op's rate against its work per byte, under the device's limits. Rates are per microsecond.

const ROOFLINE_HEIGHT = 380;
const MIN_POINTS = 12;
const MAX_POINTS = 600;
/** Ops with less than this share of the time would only stretch the axes. */
const MIN_SHARE = 0.0005;
const SERIES = 6;

/** Ops that do the same work on the same bytes share a point. The costliest come first. */
function rooflinePoints(table) {
  const keys = ["op", "flops", "bytes_moved", "time_us", "type", "calls", "name"];
  const indices = keys.map((key) => columnIndex(table, key));
  const points = new Map();
  for (const row of table.rows) {
    const [op, flops, bytes, time, type, calls = 1, name = ""] = indices.map((index) => row[index]);
    if (!(flops > 0 && bytes > 0 && time > 0)) continue;
    const key = JSON.stringify([op, flops, bytes, type]);
    if (!points.has(key))
      points.set(key, { op, type, name, calls: 0, flops: 0, bytes: 0, time: 0 });
    const point = points.get(key);
    point.calls += calls;
    point.flops += flops;
    point.bytes += bytes;
    point.time += time;
  }
  return [...points.values()]
    .map((point) => ({
      ...point,
      intensity: point.flops / point.bytes,
      rate: point.flops / point.time,
    }))
    .sort((a, b) => b.time - a.time);
}

/** The powers of ten around some values, as exponents. */
function decades(values) {
  const exponents = values.filter((value) => value > 0).map(Math.log10);
  return [Math.floor(Math.min(...exponents) - 0.1), Math.ceil(Math.max(...exponents) + 0.1)];
}

function logAxis([low, high], from, to, maxTicks, label) {
  const linear = linearScale(low, high, from, to);
  const marks = [];
  for (let power = low; power <= high; power += Math.ceil((high - low + 1) / maxTicks))
    marks.push({ value: 10 ** power, label: label(Number((10 ** power).toPrecision(1))) });
  return [(value) => linear(Math.log10(value)), marks];
}

const showRate = (kind, perMicrosecond) => `${show(kind, perMicrosecond * 1e6)}/s`;

class RooflineChart {
  constructor(roofline, allPoints, timeKind) {
    this.roofs = roofline.roofs ?? [];
    this.bandwidth = roofline.bytes_per_us ?? 0;
    this.timeKind = timeKind;
    const least = MIN_SHARE * allPoints.reduce((sum, point) => sum + point.time, 0);
    this.points = allPoints.filter(
      (point, i) => i < MAX_POINTS && (i < MIN_POINTS || point.time >= least),
    );
    const timeByOp = new Map();
    for (const { op, time } of this.points) timeByOp.set(op, (timeByOp.get(op) ?? 0) + time);
    const ops = [...timeByOp.keys()].sort((a, b) => timeByOp.get(b) - timeByOp.get(a));
    this.series = ops.slice(0, SERIES);
    this.selected = 0;

    this.area = chartArea(
      "Roofline. The arrow keys go through the ops, costliest first.",
      () => this.draw(),
      {
        pointermove: (event) => this.select(nearest(this.circles, pointerIn(this.area, event))),
        keydown: (event) =>
          handleKey(event, {
            ArrowLeft: () => this.select(this.selected - 1),
            ArrowRight: () => this.select(this.selected + 1),
          }),
      },
    );
    this.panel = html("div", { class: "panel", "aria-live": "polite" });
    const entry = (op, label) => html("li", {}, swatch(this.colourOf(op)), label);
    this.element = html(
      "div",
      { class: "roofline" },
      html(
        "ul",
        { class: "legend" },
        this.series.map((op) => entry(op, op)),
        ops.length > SERIES && entry(null, "others"),
      ),
      html("div", { class: "plot" }, this.area, this.panel),
      note(
        `Rates come from ${timeKind} times. Alike ops share a circle, which grows with their time. Ops that only move data are not drawn.`,
        allPoints.length > this.points.length &&
          `The ${this.points.length} costliest of ${whole(allPoints.length)} circles are drawn.`,
        roofline.note,
      ),
    );
  }

  colourOf(op) {
    return this.series.includes(op) ? `series-${this.series.indexOf(op)}` : "unknown";
  }

  drawRoofs(x, y, [left, right], floor) {
    const line = (from, to) =>
      svg("line", { class: "roof", x1: x(from[0]), y1: y(from[1]), x2: x(to[0]), y2: y(to[1]) });
    const parts = this.roofs.flatMap(({ name, flops_per_us: rate }) => {
      const ridge = this.bandwidth ? rate / this.bandwidth : left;
      // No op lies left of a ridge, so a label there hides none.
      const place = this.bandwidth
        ? { x: x(ridge) - 14, y: y(rate), "text-anchor": "end" }
        : { x: x(left) + 4, y: y(rate) - 7 };
      return [
        line([ridge, rate], [right, rate]),
        svg("text", { class: "roof-label", ...place }, `${name} ${showRate("flops", rate)}`),
      ];
    });
    if (!this.bandwidth) return parts;
    const highest = this.roofs.length
      ? Math.max(...this.roofs.map((roof) => roof.flops_per_us))
      : this.points.reduce((most, point) => Math.max(most, point.rate), 0);
    const [from, to] = [
      Math.max(left, floor / this.bandwidth),
      Math.min(right, highest / this.bandwidth),
    ];
    if (from >= to) return parts;
    const on = (intensity) => [intensity, intensity * this.bandwidth];
    const angle = (Math.atan2(y(on(to)[1]) - y(on(from)[1]), x(to) - x(from)) * 180) / Math.PI;
    const middle = on(from ** 0.7 * to ** 0.3);
    const transform = `translate(${x(middle[0])} ${y(middle[1])}) rotate(${angle})`;
    const label = `memory ${Number((this.bandwidth / 1e3).toPrecision(3))} GB/s`;
    return [
      ...parts,
      line(on(from), on(to)),
      svg("text", { class: "roof-label", transform, y: -14, "text-anchor": "middle" }, label),
    ];
  }

  draw() {
    const width = this.area.clientWidth;
    const rates = this.roofs.map((roof) => roof.flops_per_us);
    const ridges = this.bandwidth ? rates.map((rate) => rate / this.bandwidth) : [];
    const across = decades([
      ...this.points.map((point) => point.intensity),
      ...ridges.map((ridge) => 3 * ridge),
      ...ridges,
    ]);
    const up = decades([...this.points.map((point) => point.rate), ...rates]);
    const [x, xTicks] = logAxis(across, MARGIN.left, width - MARGIN.right, width / 70, (value) =>
      value < 1 ? String(value) : whole(value),
    );
    const [y, yTicks] = logAxis(up, ROOFLINE_HEIGHT - MARGIN.bottom, MARGIN.top, 8, (rate) =>
      showRate("flops", rate).replace(/\.0+/, ""),
    );
    this.circles = this.points.map(({ op, intensity, rate, time }) =>
      svg("circle", {
        class: `point ${this.colourOf(op)}`,
        cx: x(intensity),
        cy: y(rate),
        r: 3 + 11 * Math.sqrt(time / this.points[0].time),
      }),
    );
    this.ring = svg("circle", { class: "ring" });
    const grid = axes({
      width,
      height: ROOFLINE_HEIGHT,
      x,
      y,
      xTicks,
      yTicks,
      xTitle: "FLOP per byte moved",
    });
    const roofs = this.drawRoofs(
      x,
      y,
      across.map((power) => 10 ** power),
      10 ** up[0],
    );
    this.area.replaceChildren(
      svg(
        "svg",
        { width, height: ROOFLINE_HEIGHT, "aria-hidden": "true" },
        grid,
        this.circles,
        roofs,
        this.ring,
      ),
    );
    this.select(this.selected);
  }

  select(position) {
    this.selected = Math.min(Math.max(position, 0), this.points.length - 1);
    const point = this.points[this.selected];
    encircle(this.ring, this.circles[this.selected]);
    this.panel.replaceChildren(
      html("h3", {}, point.op, html("span", {}, `${whole(point.calls)} ×`)),
      html("p", { class: "amount" }, showRate("flops", point.rate)),
      html(
        "table",
        {},
        reading(`${this.timeKind} time`, show("time", point.time)),
        reading("work", show("flops", point.flops)),
        reading("moved", show("bytes", point.bytes)),
        reading("FLOP per byte", whole(Number(point.intensity.toPrecision(3)))),
      ),
      html("p", { class: "what" }, point.type),
      html(
        "p",
        { class: "what" },
        point.name && `%${point.name}${point.calls > 1 ? " and others" : ""}`,
      ),
    );
  }
}
