// A server's throughput against one of its latencies, as the users grow.
// A LOAD is {users, rate, tokens_per_second, ttft_us, tpot_us, request_us}.

const SERVING_HEIGHT = 360;
const LATENCIES = {
  tpot_us: "Each later token",
  ttft_us: "First token",
  request_us: "Whole request",
};

const showLoad = ({ users, rate }) =>
  users ? `${whole(users)} user${users === 1 ? "" : "s"}` : `${rate} requests a second`;

class ServingChart {
  constructor({ answer, loads, limits }, key) {
    this.key = key;
    this.limit = limits[key] ?? 0;
    this.answer = answer;
    this.loads = [...loads.filter(({ users }) => users !== answer.users), answer].sort(
      (a, b) => a.tokens_per_second - b.tokens_per_second,
    );
    this.selected = this.loads.indexOf(answer);
    this.area = chartArea(
      "Throughput against latency. The arrow keys go through the loads.",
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
    this.element = html("div", { class: "plot" }, this.area, this.panel);
  }

  drawLimit(x, bottom) {
    const at = x(this.limit);
    return [
      svg("line", { class: "roof", x1: at, x2: at, y1: MARGIN.top, y2: bottom }),
      svg("text", { class: "roof-label", x: at - 6, y: bottom - 8, "text-anchor": "end" }, "budget"),
    ];
  }

  draw() {
    const width = this.area.clientWidth;
    const bottom = SERVING_HEIGHT - MARGIN.bottom;
    const slowest = 1.08 * Math.max(1, this.limit, ...this.loads.map((load) => load[this.key]));
    const most = 1.08 * this.loads.at(-1).tokens_per_second;
    const x = linearScale(0, slowest, MARGIN.left, width - MARGIN.right);
    const y = linearScale(0, most, bottom, MARGIN.top);
    const place = (load) => [x(load[this.key]), y(load.tokens_per_second)];
    this.circles = this.loads.map((load) => {
      const [cx, cy] = place(load);
      const isAnswer = load === this.answer;
      return svg("circle", { class: `point series-${+isAnswer}`, cx, cy, r: isAnswer ? 7 : 4 });
    });
    this.ring = svg("circle", { class: "ring" });
    const looped = this.loads.filter(({ users }) => users).sort((a, b) => a.users - b.users);
    const grid = axes({
      width,
      height: SERVING_HEIGHT,
      x,
      y,
      xTicks: ticks("time", 0, slowest, width / 110),
      yTicks: ticks("id", 0, most, 6),
      xTitle: `${LATENCIES[this.key]}, mean`,
    });
    this.area.replaceChildren(
      svg(
        "svg",
        { width, height: SERVING_HEIGHT, "aria-hidden": "true" },
        grid,
        svg("text", { class: "roof-label", x: MARGIN.left, y: 14 }, "Output tokens a second"),
        svg("polyline", { class: "load-curve series-0", points: looped.map(place).join(" ") }),
        this.limit > 0 && this.drawLimit(x, bottom),
        this.circles,
        this.ring,
      ),
    );
    this.select(this.selected);
  }

  select(position) {
    this.selected = Math.min(Math.max(position, 0), this.loads.length - 1);
    const load = this.loads[this.selected];
    encircle(this.ring, this.circles[this.selected]);
    this.panel.replaceChildren(
      html("h3", {}, showLoad(load), html("span", {}, load === this.answer && "the answer")),
      html("p", { class: "amount" }, `${whole(Math.round(load.tokens_per_second))} tokens/s`),
      html(
        "table",
        {},
        Object.entries(LATENCIES).map(([key, label]) => reading(label, show("time", load[key]))),
      ),
    );
  }
}

function servingSection(serving) {
  const views = Object.entries(LATENCIES).map(([key, label]) => ({
    label,
    build: () => new ServingChart(serving, key).element,
  }));
  return section(
    "serving",
    "Throughput against latency, predicted",
    tabs("Latency", views),
    note("The users double from point to point, up to what the server holds."),
  );
}
