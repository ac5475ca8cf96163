// Building elements. A string child is always a text node, so no name is ever read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (...sentences) => html("p", { class: "note" }, sentences.filter(Boolean).join(" "));

/** The class of a category or a series gives it its colour, in page.css. */
const swatch = (colour) => html("span", { class: `swatch ${colour}`, "aria-hidden": "true" });

function section(id, title, ...children) {
  const heading = html("h2", { id: `${id}-title` }, title);
  return html("section", { id, "aria-labelledby": heading.id }, heading, ...children);
}

/** Buttons of which one is pressed. Each choice is {label, choose}. */
function switcher(label, choices) {
  const buttons = choices.map((choice, index) => {
    const click = () => {
      buttons.forEach((button, i) => button.setAttribute("aria-pressed", i === index));
      choice.choose();
    };
    return html(
      "button",
      { type: "button", "aria-pressed": String(index === 0), click },
      choice.label,
    );
  });
  return html("div", { class: "switcher", role: "group", "aria-label": label }, buttons);
}

const MARGIN = { left: 84, right: 14, top: 24, bottom: 42 };

/** Maps [low, high] onto [from, to], and back. */
function linearScale(low, high, from, to) {
  const scale = (value) => from + ((value - low) / (high - low)) * (to - from);
  scale.invert = (pixel) => low + ((pixel - from) / (to - from)) * (high - low);
  return scale;
}

/** The grid and its labels. Each tick is {value, label}. */
function axes({ width, height, x, y, xTicks, yTicks, xTitle }) {
  const bottom = height - MARGIN.bottom;
  const right = width - MARGIN.right;
  const across = ({ value, label }) => [
    svg("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, label),
  ];
  const along = ({ value, label }) => [
    svg("line", { x1: x(value), x2: x(value), y1: bottom, y2: bottom + 5 }),
    svg(
      "text",
      { x: x(value), y: bottom + 18, "text-anchor": x(value) > right - 16 ? "end" : "middle" },
      label,
    ),
  ];
  const title = svg(
    "text",
    { x: (MARGIN.left + right) / 2, y: height - 5, "text-anchor": "middle" },
    xTitle,
  );
  return svg("g", { class: "axes" }, yTicks.flatMap(across), xTicks.flatMap(along), title);
}

/** A place for a chart, which `draw` fills at its true width, so that text keeps its size. */
function chartArea(label, draw, listeners) {
  const area = html("div", {
    class: "chart",
    tabindex: 0,
    role: "application",
    "aria-label": label,
    ...listeners,
  });
  let drawnWidth = 0;
  new ResizeObserver(() => {
    if (area.clientWidth === drawnWidth || area.clientWidth === 0) return;
    drawnWidth = area.clientWidth;
    draw();
  }).observe(area);
  return area;
}

function pointerIn(area, event) {
  const box = area.getBoundingClientRect();
  return { x: event.clientX - box.left, y: event.clientY - box.top };
}

/** The index of the circle that is nearest to a point. */
function nearest(circles, { x, y }) {
  const distances = circles.map(({ cx, cy }) =>
    Math.hypot(cx.baseVal.value - x, cy.baseVal.value - y),
  );
  return distances.indexOf(Math.min(...distances));
}

const encircle = (ring, { cx, cy, r }) =>
  fill(ring, { cx: cx.baseVal.value, cy: cy.baseVal.value, r: r.baseVal.value + 3 }, []);

/** Runs the action for a key, if there is one. */
function handleKey(event, actions) {
  if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[event.key]();
}

/** A line of the panel beside a chart. */
const reading = (label, value, share = "") =>
  html(
    "tr",
    {},
    html("th", { scope: "row" }, label),
    html("td", {}, value),
    html("td", { class: "share" }, share),
  );
