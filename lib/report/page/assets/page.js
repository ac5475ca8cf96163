// Lays the page out from its data, which is private to gir and may change with any release:
//
//   tool, version, title, headline, verdict, notes, text_first, time_kind (such as "predicted")
//   figures:  [{key, label, kind, value, note}]
//   memories: [{device, title, unit, capacity, note, end_us, bands, categories, samples,
//               total_samples, peak_sample, tensors: TABLE}]
//   roofline: {table, note, missing, bytes_per_us, roofs: [{name, flops_per_us}]}
//   tables:   [TABLE], where TABLE is {id, title, columns, rows, sorted_by, total_rows, kept, note}
//   serving:  {answer: LOAD, loads: [LOAD], limits: {ttft_us, tpot_us}}, in place of the last three
//   step:     STEP, as step.js has it, in place of the memories and the roofline

function themeButton() {
  const root = document.documentElement;
  const click = () => {
    const isDark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
  };
  return html("button", { type: "button", id: "theme", click }, "Light / dark");
}

function figureCard({ key, label, kind, value, note: remark }) {
  const amount = html(
    "dd",
    { class: "amount", "data-value": value, title: showExactly(kind, value) },
    show(kind, value),
  );
  return html("div", { "data-figure": key }, html("dt", {}, label), amount, html("dd", {}, remark));
}

function pageHeader(data) {
  const [answer, ...details] = data.headline.trim().split("\n");
  return html(
    "header",
    {},
    html(
      "div",
      { class: "toolbar" },
      html("p", { class: "subject" }, html("b", {}, data.tool), data.title),
      themeButton(),
    ),
    html(
      "div",
      { class: `headline ${data.verdict}` },
      html("h1", {}, answer),
      details.map((line) => html("p", {}, line)),
    ),
    html("dl", { class: "figures" }, data.figures.map(figureCard)),
    data.notes.map((text) => note(text)),
  );
}

/** One of several views at a time, each built when it is first chosen. A view is {label, build}. */
function tabs(label, views) {
  const holder = html("div");
  const built = [];
  const choose = (index) => holder.replaceChildren((built[index] ??= views[index].build()));
  choose(0);
  const choices = views.map((view, index) => ({ label: view.label, choose: () => choose(index) }));
  return [views.length > 1 && switcher(label, choices), holder];
}

function deviceView(memory, timeKind) {
  const { tensors } = memory;
  const empty = note("The file tells of none.");
  return html(
    "div",
    { class: "stack" },
    section("memory", memory.title, new MemoryChart(memory, timeKind).element),
    section("tensors", tensors.title, tensors.rows.length ? new TableView(tensors).element : empty),
  );
}

function memorySections({ memories, time_kind: timeKind }) {
  if (memories.length === 0) return [];
  const label = (memory) =>
    `${memory.device} · ${show("bytes", parseSample(memory.samples[memory.peak_sample]).bytes)}`;
  return tabs(
    "Device",
    memories.map((memory) => ({ label: label(memory), build: () => deviceView(memory, timeKind) })),
  );
}

function rooflineSection({ roofline, tables, time_kind: timeKind }) {
  const table = tables.find(({ id }) => id === roofline.table);
  const points = table ? rooflinePoints(table) : [];
  if (points.length === 0) return section("roofline", "Roofline", note(roofline.missing));
  const isCut = table.rows.length < table.total_rows;
  const cut =
    isCut &&
    note(`Only the ${whole(table.rows.length)} ${table.kept} rows of the table below are counted.`);
  return section(
    "roofline",
    `Roofline, ${timeKind}`,
    new RooflineChart(roofline, points, timeKind).element,
    cut,
  );
}

function tableSection({ tables }) {
  const views = tables.map((table) => ({
    label: table.title,
    build: () => new TableView(table).element,
  }));
  return section("ops", tables.length > 1 ? "Op by op" : tables[0].title, tabs("Table", views));
}

function showPage(data) {
  document.title = `${data.title} · ${data.tool}`;
  const text = document.getElementById("text-report");
  const sections = data.serving
    ? [servingSection(data.serving)]
    : data.step
      ? [...stepSections(data.step), tableSection(data)]
      : [...memorySections(data), rooflineSection(data), tableSection(data)];
  const body = data.text_first ? [text, ...sections] : [...sections, text];
  text.open = Boolean(data.text_first || data.serving);
  fill(document.querySelector("main"), {}, [
    pageHeader(data),
    body,
    html("footer", {}, `gir ${data.version}`),
  ]);
}

showPage(JSON.parse(document.getElementById("data").textContent));
