// Names and reasons reach the document only as text nodes and attribute values, never as markup.

const POLL_MILLISECONDS = 1000;
const MAX_TABLE_ROWS = 30;
const MAX_PROBLEMS = 20;
const MAX_LISTED_NAMES = 4;
const MAX_SIZE_LABELS = 7;
const CHART = { width: 320, height: 240, left: 46, right: 304, top: 26, bottom: 186 };
const STATUSES = ["done", "failed", "skipped", "pending"];
const TERMS = { error: "Error", bias: "Bias", variance: "Variance" };
const METHODS = {
  kohavi_wolpert: "Error rate, with Kohavi and Wolpert's bias and variance",
  squared: "Mean squared error, with squared bias and variance",
  brier: "Brier score, with its bias and variance",
  log_loss: "Log loss, with its bias and variance",
};
const SVG_TAGS = new Set(["svg", "path", "circle", "text", "title"]);

const formatCount = new Intl.NumberFormat("en").format;
const formatSize = new Intl.NumberFormat("en", { notation: "compact" }).format;
const formatNumber = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 }).format;
const formatPercent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 }).format;
const getElement = (id) => document.getElementById(id);
const listDistinct = (values) => [...new Set(values)];
const compareNumbers = (a, b) => a - b;

let study = { id: "", version: 0, entries: {} };
let selectedId = "";
const renderedInputs = new WeakMap();

function createElement(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child !== null));
  return element;
}

const createNote = (text) => createElement("p", { class: "note" }, text);

// Rendering unchanged content would close its tooltips and menus, and clear the selection.
function renderIfChanged(element, input, createChildren) {
  const text = JSON.stringify(input);
  if (renderedInputs.get(element) !== text) element.replaceChildren(...createChildren());
  renderedInputs.set(element, text);
}

function formatDuration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${minutes ? `${minutes} min ` : ""}${Math.floor(seconds % 60)} s`;
}

function formatQuantity(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function formatList(values) {
  const names = listDistinct(values);
  const omittedCount = names.length - MAX_LISTED_NAMES;
  return names.slice(0, MAX_LISTED_NAMES).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
}

function formatRange(values, format = formatCount) {
  const sorted = listDistinct(values).sort(compareNumbers);
  return listDistinct([format(sorted[0]), format(sorted.at(-1))]).join("–");
}

function formatRuns(points) {
  const range = formatRange(points.map((point) => point.terms.run_count));
  return `${range} ${range === "1" ? "run" : "runs"}`;
}

function formatTerm(value, method) {
  if (method === "kohavi_wolpert") return formatPercent(value);
  const magnitude = Math.abs(value);
  return magnitude >= 1e5 || (magnitude && magnitude < 1e-3) ? value.toExponential(1) : formatNumber(value);
}

function countCells(points) {
  const counts = { total: 0 };
  for (const status of STATUSES) {
    counts[status] = points.reduce((sum, point) => sum + point[status], 0);
    counts.total += counts[status];
  }
  return counts;
}

function fillProgress(element, counts) {
  let cumulativeCount = 0;
  const stops = STATUSES.slice(0, -1).map((status) => {
    cumulativeCount += counts[status];
    return `var(--${status}) 0 ${(100 * cumulativeCount) / (counts.total || 1)}%`;
  });
  element.style.background = `linear-gradient(to right, ${stops}, var(--wash) 0)`;
  element.title = STATUSES.map((status) => `${formatCount(counts[status])} ${status}`).join(", ");
  return element;
}

function createTotals(points, summary, isRunning) {
  const counts = countCells(points);
  const seconds = summary.remaining_seconds;
  const figures = [["Cells done", `${formatCount(counts.done)} of ${formatCount(counts.total)}`]];
  if (isRunning && summary.is_fitting) {
    figures.push(["Time left", seconds === null ? "estimating" : `about ${formatDuration(Math.ceil(seconds))}`]);
  }
  figures.push(["Elapsed", formatDuration(summary.elapsed_seconds)]);
  if (isRunning && summary.worker_count !== null) figures.push(["Workers", formatCount(summary.worker_count)]);
  if (counts.failed) figures.push(["Failed", formatCount(counts.failed), "alert"]);
  if (counts.skipped) figures.push(["Skipped", formatCount(counts.skipped)]);
  const items = figures.map(([name, value, className = ""]) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", { class: className }, value)),
  );
  return [createElement("dl", {}, items), fillProgress(createElement("div", { class: "bar" }), counts)];
}

function createRunningList({ running, running_count }) {
  const items = running.map((cell) =>
    createElement(
      "li",
      {},
      createElement("span", { class: "duration" }, formatDuration(cell.seconds)),
      createElement("b", {}, cell.algorithm),
      createElement("div", { class: "note" }, `${cell.dataset}, size ${formatCount(cell.size)}, run ${cell.run}`),
    ),
  );
  const omittedCount = running_count - running.length;
  return [createElement("ul", {}, items), createNote(omittedCount ? `and ${formatCount(omittedCount)} more` : "")];
}

function createProblemList(problems) {
  // One cause often gives reasons that differ only in their numbers.
  const getCause = ({ status, reason }) => `${status} ${reason.replaceAll(/\d+/g, "0")}`;
  const groups = [...Map.groupBy(problems, getCause).values()];
  groups.sort((a, b) => a[0].status.localeCompare(b[0].status)); // Failed before skipped.
  const items = groups.slice(0, MAX_PROBLEMS).map((group) => {
    const pluck = (name) => group.map((problem) => problem[name]);
    const { status, reason } = group[0];
    const cells = formatQuantity(pluck("count").reduce((a, b) => a + b), "cell");
    return createElement(
      "li",
      {},
      createElement("b", status === "failed" ? { class: "alert" } : {}, formatList(pluck("algorithm"))),
      createElement("div", { class: "note" }, `${cells} ${status}: ${formatList(pluck("dataset"))}, size ${formatRange(pluck("size"))}`),
      createElement("pre", {}, reason),
    );
  });
  const omittedCount = groups.length - items.length;
  const note = omittedCount ? `and ${formatQuantity(omittedCount, "more reason")}; filter to see them` : "";
  return [createElement("ul", {}, items), createNote(groups.length ? note : "None")];
}

function createProgressTable(rows, sizes) {
  const createCell = (points = []) => {
    const counts = countCells(points);
    const text = `${formatCount(counts.done)}/${formatCount(counts.total)}${counts.failed ? " ✕" : ""}`;
    return counts.total ? fillProgress(createElement("td", {}, text), counts) : createElement("td", {});
  };
  const createRow = (name, points) => {
    const bySize = Map.groupBy(points, (point) => point.size);
    const cells = sizes.map((size) => createCell(bySize.get(size)));
    return createElement("tr", {}, createElement("th", { scope: "row" }, name), cells);
  };
  const headers = ["Training size", ...sizes.map(formatCount)].map((text) => createElement("th", {}, text));
  const shown = rows.slice(0, MAX_TABLE_ROWS);
  const extent = shown.length < rows.length ? `, of the first ${shown.length} algorithms; filter to see others` : "";
  const table = createElement(
    "table",
    {},
    createElement("caption", {}, `Runs done${extent}`),
    createElement("thead", {}, createElement("tr", {}, headers)),
    createElement("tbody", {}, shown.map((points) => createRow(points[0].algorithm, points))),
    rows.length > 1 ? createElement("tfoot", {}, createRow(`All ${formatCount(rows.length)} algorithms`, rows.flat())) : null,
  );
  return createElement("div", { class: "scroll" }, table);
}

// Round ticks that enclose the values and zero.
function chooseTicks(values) {
  const low = values.reduce((a, b) => Math.min(a, b), 0);
  const span = values.reduce((a, b) => Math.max(a, b), 0) - low || 1;
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = power * [1, 2, 5, 10].find((factor) => 5.01 * factor * power >= span);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil((low + span) / step) - first + 1 }, (_, index) => (first + index) * step);
}

// A style is in Matplotlib's notation: "-", or an offset and a dash pattern in line widths.
function createLine(path, { color, linestyle }) {
  const dashes = Array.isArray(linestyle) ? linestyle[1].map((length) => 1.6 * length).join(" ") : "none";
  return createElement("path", { d: path, stroke: color, "stroke-dasharray": dashes });
}

function createChart(term, series, sizes, method) {
  const { width, height, left, right, top, bottom } = CHART;
  const selectPoints = (each) => each.points.filter((point) => point.terms[term] !== null);
  const points = series.flatMap(selectPoints);
  const ticks = chooseTicks(points.map((point) => point.terms[term]));
  const logSpan = Math.log(sizes.at(-1) / sizes[0]);
  const getX = (size) => left + 8 + (right - left - 8) * (logSpan ? Math.log(size / sizes[0]) / logSpan : 0.5);
  const getY = (value) => bottom - ((bottom - top) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const buildPath = (each) =>
    selectPoints(each).map((point, index) => `${index ? "L" : "M"}${getX(point.size)} ${getY(point.terms[term])}`).join("");
  const createText = (x, y, text, className = "") => createElement("text", { x, y, class: className }, text);

  const chart = createElement("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${TERMS[term]} against training size` });
  chart.append(createText(left, 14, TERMS[term], "title"));
  chart.append(createText(left - 10, bottom + 17, "size", "end"), createText(left - 10, bottom + 33, "runs", "end"));
  for (const tick of points.length ? ticks : []) {
    chart.append(createElement("path", { d: `M${left} ${getY(tick)}H${right}`, class: "rule" }));
    chart.append(createText(left - 5, getY(tick) + 4, formatTerm(tick, method), "end"));
  }
  if (!points.length) chart.append(createText(width / 2, height / 2, "needs two runs"));
  const pointsBySize = Map.groupBy(points, (point) => point.size);
  let previousX = Infinity;
  for (const size of sizes.toReversed()) {
    if (previousX - getX(size) < (right - left) / (MAX_SIZE_LABELS + 1)) continue;
    previousX = getX(size);
    const runCounts = (pointsBySize.get(size) ?? []).map((point) => point.terms.run_count);
    chart.append(createText(previousX, bottom + 17, formatSize(size)));
    chart.append(createText(previousX, bottom + 33, runCounts.length ? formatRange(runCounts) : "–", "runs"));
  }
  chart.append(createElement("path", { d: series.filter((each) => !each.style).map(buildPath).join(""), class: "other" }));
  for (const each of series.filter(({ style }) => style)) {
    chart.append(createLine(buildPath(each), each.style));
    for (const point of selectPoints(each)) {
      const { run_count, row_fraction, [term]: value } = point.terms;
      const isFinal = !point.pending && run_count === point.done && row_fraction === 1;
      const basis = formatRuns([point]) + (row_fraction < 1 ? `, ${formatPercent(row_fraction)} of the rows` : "");
      const tooltip = `${point.algorithm}, size ${formatCount(point.size)}: ${formatTerm(value, method)} (${basis})`;
      const position = { cx: getX(point.size), cy: getY(value), r: 2.8 };
      const colours = { stroke: each.style.color, fill: isFinal ? each.style.color : "white" };
      chart.append(createElement("circle", { ...position, ...colours }, createElement("title", {}, tooltip)));
    }
  }
  return chart;
}

// If there are more algorithms than styles, those with the least error at the largest size get one.
function buildSeries(rows, styles) {
  const series = rows.map((points, index) => ({
    points: points.filter((point) => point.terms && point.terms.error !== null),
    style: rows.length <= styles.length ? styles[index] : undefined,
  })).filter(({ points }) => points.length);
  if (rows.length > styles.length) {
    const ranked = series.toSorted(({ points: a }, { points: b }) =>
      b.at(-1).size - a.at(-1).size || a.at(-1).terms.error - b.at(-1).terms.error,
    );
    const best = new Set(ranked.slice(0, styles.length));
    series.filter((each) => best.has(each)).forEach((each, index) => (each.style = styles[index]));
  }
  return series;
}

function createCurves(rows, sizes, styles) {
  const series = buildSeries(rows, styles);
  if (!series.length) return [createNote("No curves. They are computed from finished runs while the study runs and this page is open.")];
  const terms = series.flatMap(({ points }) => points.map((point) => point.terms));
  const items = series.filter(({ style }) => style).map(({ points, style }) =>
    createElement(
      "li",
      {},
      createElement("svg", {}, createLine("M0 5H30", style)),
      createElement("span", { class: "name" }, points[0].algorithm),
      createElement("span", { class: "note" }, formatRuns(points)),
    ),
  );
  const notes = [`${METHODS[terms[0].method]}. A hollow point lacks some of its runs or rows.`];
  if (items.length < series.length) {
    notes.push(`The ${items.length} algorithms with the least error are coloured, and ${formatCount(series.length - items.length)} are grey.`);
  }
  const fractions = terms.map((each) => each.row_fraction);
  if (fractions.some((fraction) => fraction < 1)) notes.push(`Measured on ${formatRange(fractions, formatPercent)} of the rows so far.`);
  const charts = Object.keys(TERMS).map((term) => createChart(term, series, sizes, terms[0].method));
  return [createElement("ul", { class: "legend" }, items), createElement("div", { class: "charts" }, charts), createNote(notes.join(" "))];
}

function createDataset(points, styles) {
  const { dataset, is_reference } = points[0];
  const sizes = listDistinct(points.map((point) => point.size)).sort(compareNumbers);
  const rows = [...Map.groupBy(points, (point) => point.algorithm).values()];
  for (const row of rows) row.sort((a, b) => a.size - b.size);
  const heading = createElement("h2", {}, is_reference ? `Reference models for ${dataset}` : dataset);
  return [heading, ...createCurves(rows, sizes, styles), createProgressTable(rows, sizes)];
}

function renderDatasets(points, styles) {
  const container = getElement("datasets");
  const groups = [...Map.groupBy(points, (point) => `${point.is_reference} ${point.dataset}`).values()];
  while (container.children.length > groups.length) container.lastChild.remove();
  groups.forEach((group, index) => {
    const section = container.children[index] ?? container.appendChild(createElement("section", {}));
    renderIfChanged(section, group, () => createDataset(group, styles));
  });
}

function renderState(text, isAlert) {
  renderIfChanged(getElement("state"), text, () => [text]);
  getElement("state").classList.toggle("alert", isAlert);
}

function renderStudyMenu(studies, id) {
  const menu = getElement("studies");
  menu.hidden = studies.length < 2;
  renderIfChanged(menu, [studies, id], () =>
    studies.map((each) => {
      const label = `${new Date(1000 * each.start_time).toLocaleTimeString()}: ${formatList(each.datasets)} (${each.state})`;
      return new Option(label, each.id, false, each.id === id);
    }),
  );
}

function renderPage() {
  const { id, state, studies, summary, entries } = study;
  if (!id) return;
  const isRunning = state === "running";
  const points = Object.keys(entries)
    .filter((key) => key.startsWith("progress-"))
    .map((key) => Number(key.split("-")[1]))
    .sort(compareNumbers)
    .map((index) => ({ ...entries[`progress-${index}`], terms: entries[`terms-${index}`] }));
  const filter = getElement("filter").value.toLowerCase();
  const shown = points.filter((point) => point.algorithm.toLowerCase().includes(filter));
  const problems = shown.flatMap(({ dataset, algorithm, size, problems }) =>
    problems.map(([status, reason, count]) => ({ dataset, algorithm, size, status, reason, count })),
  );
  const phase = points.length ? "Computing statistics" : "Planning";
  const stateTexts = {
    running: summary.is_fitting ? "Fitting" : phase,
    finished: "Finished",
    stopped: "Stopped by an error or an interrupt",
    disconnected: "The study's client has disconnected",
    unreachable: "The cluster has closed or cannot be reached; this is its last update",
  };
  const title = formatList(summary.datasets);
  document.title = `bvdask: ${title}`;
  renderIfChanged(getElement("title"), title, () => [title]);
  renderState(stateTexts[state], !isRunning && state !== "finished");
  renderStudyMenu(studies, id);
  getElement("totals").replaceChildren(...createTotals(points, summary, isRunning));
  getElement("running").replaceChildren(...(isRunning && summary.running_count ? createRunningList(summary) : [createNote("None")]));
  renderIfChanged(getElement("problems"), problems, () => createProblemList(problems));
  renderDatasets(shown, summary.styles);
}

async function fetchState() {
  const query = new URLSearchParams({ study: selectedId, known: study.id, version: study.version });
  try {
    return await (await fetch(`bvdask/state?${query}`)).json();
  } catch {
    return null;
  }
}

async function pollState() {
  const update = document.hidden ? {} : await fetchState();
  if (update?.id) {
    const entries = Object.assign(update.id === study.id ? study.entries : {}, update.entries);
    study = { ...update, entries, state: update.studies.find(({ id }) => id === update.id).state };
  } else if (!update && study.state === "running") {
    study.state = "unreachable";
  }
  // While a study runs, the scheduler holds each request until there is an update.
  setTimeout(pollState, update?.id && study.state === "running" ? 0 : POLL_MILLISECONDS);
  if (!document.hidden) renderPage();
}

getElement("filter").addEventListener("input", renderPage);
getElement("studies").addEventListener("change", (event) => (selectedId = event.target.value));
pollState();
