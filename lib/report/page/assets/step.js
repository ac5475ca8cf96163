// A recorded step: its parts, and its timeline.
// A STEP is {parts: [{key, label, time_us}], end_us, names, lanes: [{name, bars}], is_merged,
// lacks_lanes, ranks: TABLE}. A bar is [start, duration, part, count, name, detail, module], of
// which the last three are indices in `names`. A call of the host's has no part.

const LANE_HEIGHT = 34;
const LABELLED_BAR = 56;

function partsView({ parts, end_us: total }) {
  const present = parts.filter((part) => part.time_us > 0);
  const piece = ({ key, label, time_us: time }) =>
    html("div", { class: `spent-${key}`, style: `flex: ${time / total}`, title: label });
  const entry = ({ key, label, time_us: time }) =>
    html(
      "li",
      { "data-part": key, "data-value": time },
      swatch(`spent-${key}`),
      `${label} `,
      html("b", {}, `${show("time", time)} (${showShare(time, total)})`),
    );
  return [
    html("div", { class: "parts", "aria-hidden": "true" }, present.map(piece)),
    html("ul", { class: "legend" }, present.map(entry)),
  ];
}

class StepTimeline {
  constructor(step) {
    this.step = step;
    this.height = MARGIN.top + step.lanes.length * LANE_HEIGHT + MARGIN.bottom;
    this.whole = [0, step.end_us || 1];
    this.view = this.whole;
    this.selected = this.longestBar();
    this.area = chartArea(
      "The step's timeline. The arrow keys go through the bars, plus and minus zoom.",
      () => this.draw(),
      {
        style: `height: ${this.height}px`,
        pointerdown: (event) => this.startDrag(event),
        pointermove: (event) => this.move(pointerIn(this.area, event)),
        pointerup: (event) => this.endDrag(pointerIn(this.area, event)),
        dblclick: () => this.zoom(...this.whole),
        keydown: (event) => handleKey(event, this.keys()),
      },
    );
    this.panel = html("div", { class: "panel", "aria-live": "polite" });
    const reset = () => this.zoom(...this.whole);
    this.element = html(
      "div",
      {},
      html(
        "div",
        { class: "toolbar" },
        html("button", { type: "button", class: "reset", click: reset }, "Whole step"),
        html("span", { class: "status" }, "Drag to zoom."),
      ),
      html("div", { class: "plot" }, this.area, this.panel),
    );
  }

  /** Of the GPU's work and waits. */
  longestBar() {
    let longest = { lane: 0, index: 0, duration: -1 };
    this.step.lanes.forEach(({ bars }, lane) =>
      bars.forEach(([, duration, part], index) => {
        if (this.step.parts[part] && duration > longest.duration)
          longest = { lane, index, duration };
      }),
    );
    return longest;
  }

  bar() {
    return this.step.lanes[this.selected.lane].bars[this.selected.index];
  }

  keys() {
    const { lane, index } = this.selected;
    const [start, duration] = this.bar();
    const middle = start + duration / 2;
    const span = this.view[1] - this.view[0];
    const around = (width) => this.zoom(middle - width / 2, middle + width / 2);
    return {
      ArrowLeft: () => this.goTo(lane, index - 1),
      ArrowRight: () => this.goTo(lane, index + 1),
      ArrowUp: () => this.selectNear(lane - 1, middle),
      ArrowDown: () => this.selectNear(lane + 1, middle),
      "+": () => around(span / 2),
      "-": () => around(span * 2),
      Escape: () => this.zoom(...this.whole),
    };
  }

  zoom(from, to) {
    const span = Math.min(Math.max(to - from, 1), this.whole[1]);
    const start = Math.min(Math.max(from, 0), this.whole[1] - span);
    this.view = [start, start + span];
    this.draw();
  }

  startDrag(event) {
    this.anchor = pointerIn(this.area, event).x;
    this.area.setPointerCapture(event.pointerId);
  }

  move({ x, y }) {
    if (this.anchor === undefined)
      this.selectNear(Math.floor((y - MARGIN.top) / LANE_HEIGHT), this.x.invert(x));
    else fill(this.brush, { x: Math.min(x, this.anchor), width: Math.abs(x - this.anchor) }, []);
  }

  endDrag({ x }) {
    const ends = [this.anchor ?? x, x].sort((a, b) => a - b);
    this.anchor = undefined;
    if (ends[1] - ends[0] > 4) this.zoom(...ends.map(this.x.invert));
    else this.brush.setAttribute("width", 0);
  }

  /** The left edge and the width of what shows of a bar. */
  extent([start, duration]) {
    const left = this.x(Math.max(start, this.view[0]));
    return [left, this.x(Math.min(start + duration, this.view[1])) - left];
  }

  /** One path for each colour, since a step has many thousand bars. */
  drawLane({ name, bars }, lane) {
    const top = MARGIN.top + lane * LANE_HEIGHT + 4;
    const height = LANE_HEIGHT - 8;
    const paths = new Map();
    const labels = [];
    for (const bar of bars) {
      const [left, width] = this.extent(bar);
      if (width < 0) continue;
      const colour = `spent-${this.step.parts[bar[2]]?.key ?? "call"}`;
      const drawn = width > 3 ? width - 1 : width;
      paths.set(colour, `${paths.get(colour) ?? ""}M${left} ${top}h${drawn}v${height}H${left}z`);
      const text = this.step.names[bar[4]].slice(0, Math.floor((width - 8) / 7));
      if (width > LABELLED_BAR)
        labels.push(svg("text", { class: "bar-label", x: left + 4, y: top + 17 }, text));
    }
    return svg(
      "g",
      { class: "lane" },
      svg("text", { class: "quiet", x: MARGIN.left - 8, y: top + 17, "text-anchor": "end" }, name),
      [...paths].map(([colour, d]) => svg("path", { class: `layer ${colour}`, d })),
      labels,
    );
  }

  draw() {
    const { height } = this;
    const width = this.area.clientWidth;
    this.x = linearScale(...this.view, MARGIN.left, width - MARGIN.right);
    const xTicks = ticks("time", ...this.view, width / 110);
    const xTitle = "Measured time since the step's start";
    const lanes = height - MARGIN.top - MARGIN.bottom;
    this.ring = svg("rect", { class: "ring", height: LANE_HEIGHT - 4 });
    this.brush = svg("rect", { class: "brush", y: MARGIN.top, height: lanes, width: 0 });
    this.area.replaceChildren(
      svg(
        "svg",
        { width, height, "aria-hidden": "true" },
        axes({ width, height, x: this.x, xTicks, yTicks: [], xTitle }),
        this.step.lanes.map((lane, index) => this.drawLane(lane, index)),
        this.ring,
        this.brush,
      ),
    );
    this.select(this.selected.lane, this.selected.index);
  }

  selectNear(wanted, time) {
    const lane = Math.min(Math.max(wanted, 0), this.step.lanes.length - 1);
    const { bars } = this.step.lanes[lane];
    const distance = ([start, duration]) => Math.max(start - time, time - start - duration);
    const closer = (best, bar, i) => (distance(bar) < distance(bars[best]) ? i : best);
    this.select(lane, bars.reduce(closer, 0));
  }

  /** Selects a bar, and brings it into view. */
  goTo(lane, index) {
    if (!this.step.lanes[lane].bars[index]) return;
    this.select(lane, index);
    const [start] = this.bar();
    const span = this.view[1] - this.view[0];
    if (this.extent(this.bar())[1] < 0) this.zoom(start - span / 2, start + span / 2);
  }

  select(lane, index) {
    this.selected = { lane, index };
    const [start, duration, , count, ...texts] = this.bar();
    const [name, ...details] = texts.map((text) => this.step.names[text]);
    const [left, width] = this.extent(this.bar());
    const y = MARGIN.top + lane * LANE_HEIGHT + 2;
    fill(this.ring, { x: left - 1, y, width: width < 0 ? 0 : width + 2 }, []);
    this.panel.replaceChildren(
      html("h3", {}, count > 1 ? `${name} and ${whole(count - 1)} more` : name),
      html("p", { class: "amount" }, show("time", duration)),
      html("table", {}, reading(`${this.step.lanes[lane].name}, from`, show("time", start))),
      ...details.filter(Boolean).map((text) => html("p", { class: "what" }, text)),
    );
  }
}

function stepSections(step) {
  const limits = note(
    step.is_merged && "The step is long, so short neighbours are merged.",
    step.lacks_lanes && "Only the first threads and streams are drawn.",
  );
  return [
    step.ranks && section("ranks", "Ranks", new TableView(step.ranks).element),
    section("parts", "Where the time went, as measured", partsView(step)),
    step.lanes.length && section("timeline", "Timeline", new StepTimeline(step).element, limits),
  ];
}
