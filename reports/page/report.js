"use strict";

const HOVERABLE = 800; // the longest events in view; a bar for each of the rest would be slow
const ROW_PX = 26;
const CHARACTER_PX = 6.2;
const MARGIN = { l: 96, r: 24, t: 28, b: 28 };
const INK = "#1f2933";
const FAINT = "#6b7480";
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  doubleClick: "autosize",
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "autoScale2d"]],
};

// Plotly reads a few HTML tags in its labels.
const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

function timeText(seconds) {
  const units = [[1, "s"], [1e-3, "ms"], [1e-6, "us"], [1e-9, "ns"]];
  const [scale, unit] = units.find(([least]) => seconds >= least) ?? units[3];
  return `${Number((seconds / scale).toPrecision(4))} ${unit}`;
}

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function layout(data, height, yaxis, end = data.end) {
  return {
    height,
    margin: MARGIN,
    font: { family: "system-ui, sans-serif", size: 12, color: FAINT },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: "#fff", bordercolor: FAINT, font: { color: INK } },
    xaxis: {
      range: [0, end],
      autorangeoptions: { minallowed: 0, maxallowed: end },
      ticksuffix: ` ${data.unit}`,
      gridcolor: "#eef0f3",
      zeroline: false,
      ticks: "outside",
      tickcolor: "#d5d9e0",
    },
    yaxis: { fixedrange: true, showgrid: false, zeroline: false, ...yaxis },
  };
}

// One outline for all events of an op class in a lane, like a square wave.
function outlines(data) {
  const traces = new Map();
  for (const [name, { fill }] of Object.entries(data.classes)) {
    const look = { mode: "none", fill: "toself", fillcolor: fill, line: { simplify: false } };
    traces.set(name, { ...look, x: [], y: [], hoverinfo: "skip" });
  }
  for (const { top, height, starts, ends, ops } of data.lanes) {
    const used = new Set();
    ops.forEach((op, n) => {
      const trace = traces.get(data.ops[op].class);
      trace.x.push(starts[n], starts[n], ends[n], ends[n]);
      trace.y.push(top + height, top, top, top + height);
      used.add(trace);
    });
    for (const trace of used) {
      trace.x.push(null);
      trace.y.push(null);
    }
  }
  return [...traces.values()];
}

// Clear bars over the outlines, which carry the names and the details.
function overlay(data, [left, right], widthPx) {
  const inView = [];
  for (const lane of data.lanes) {
    lane.starts.forEach((start, n) => {
      const base = Math.max(start, left);
      const width = Math.min(lane.ends[n], right) - base;
      if (width > 0) inView.push({ lane, base, width, start, end: lane.ends[n], op: data.ops[lane.ops[n]] });
    });
  }
  const events = inView.sort((a, b) => b.width - a.width).slice(0, HOVERABLE);
  const name = ({ lane, width, op }) => {
    const room = Math.floor((widthPx * width) / (right - left) / CHARACTER_PX) - 1;
    if (lane.height < 0.8 || room < Math.min(op.name.length, 6)) return "";
    return plain(op.name.length > room ? `${op.name.slice(0, room - 1)}\u2026` : op.name);
  };
  const details = ({ start, end, op }) => {
    const time = `${timeText((end - start) * data.seconds)}, from ${timeText(start * data.seconds)}`;
    return [`<b>${plain(op.name)}</b>`, time, ...op.lines.map(plain)].join("<br>");
  };
  return {
    base: events.map((event) => event.base),
    x: events.map((event) => event.width),
    y: events.map(({ lane }) => lane.top + lane.height / 2),
    width: events.map(({ lane }) => lane.height),
    text: events.map(name),
    hovertext: events.map(details),
    "textfont.color": events.map(({ op }) => data.classes[op.class].ink),
    "marker.line.width": events.map((event) => (name(event) ? 1 : 0)),
  };
}

async function drawTimeline(element, data) {
  const bars = {
    type: "bar",
    orientation: "h",
    x: [0],
    y: [0],
    marker: { color: "rgba(0,0,0,0)", line: { color: "#fff" } },
    textposition: "inside",
    insidetextanchor: "middle",
    textangle: 0,
    constraintext: "none",
    textfont: { size: 11 },
    hoverinfo: "text",
    zorder: 1,
  };
  const yaxis = {
    range: [data.height, -0.1],
    tickvals: data.ticks.map(([y]) => y),
    ticktext: data.ticks.map(([, name]) => `${plain(name)} `),
  };
  const annotations = data.captions.map(([y, text, isTitle]) => ({
    text: isTitle ? `<b>${plain(text)}</b>` : plain(text),
    font: { color: INK, size: isTitle ? 13 : 11 },
    xref: "paper",
    x: 0,
    y,
    xanchor: "left",
    yanchor: "bottom",
    showarrow: false,
  }));
  const heightPx = Math.max(data.height * ROW_PX, 150) + MARGIN.t + MARGIN.b;
  const look = { ...layout(data, heightPx, yaxis), annotations };
  await Plotly.newPlot(element, [bars, ...outlines(data)], look, CONFIG);
  const refresh = () => {
    const widthPx = element.clientWidth - MARGIN.l - MARGIN.r;
    const found = Object.entries(overlay(data, element.layout.xaxis.range, widthPx));
    return Plotly.restyle(element, Object.fromEntries(found.map(([key, all]) => [key, [all]])), [0]);
  };
  element.on("plotly_relayout", refresh);
  await refresh();
}

function drawKey(element, classes) {
  for (const [name, { fill }] of Object.entries(classes)) {
    const entry = element.appendChild(document.createElement("span"));
    entry.appendChild(document.createElement("i")).style.background = fill;
    entry.append(name);
  }
}

function drawMemory(element, data) {
  const colours = data.memory.length > 1 ? ["#9aa5b4", "#2b6cb0"] : ["#2b6cb0"];
  const traces = data.memory.map((curve, n) => ({
    name: plain(curve.name),
    x: curve.times,
    y: curve.bytes,
    mode: "lines",
    line: { shape: "hv", width: 1.3, color: colours[n] },
    fill: "tozeroy",
    fillcolor: `${colours[n]}22`,
    hovertemplate: "%{y:.4s}B at %{x}<extra></extra>",
  }));
  const peak = Math.max(...data.memory.map((curve) => curve.peak), 1);
  const near = data.memory.map((curve) => curve.capacity).filter((bytes) => bytes && bytes < 1.5 * peak);
  const shapes = [...new Set(near)].map((bytes) => ({
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: bytes,
    y1: bytes,
    line: { color: "#c8433b", width: 1, dash: "dash" },
    label: { text: "device memory", textposition: "start", font: { color: "#c8433b" } },
  }));
  const range = [0, 1.15 * Math.max(peak, ...near)];
  const yaxis = { range, tickformat: "~s", ticksuffix: "B ", showgrid: true, gridcolor: "#eef0f3" };
  const legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };
  const look = { ...layout(data, 210, yaxis), shapes, legend, showlegend: traces.length > 1 };
  return Plotly.newPlot(element, traces, { ...look, hovermode: "x" }, CONFIG);
}

function drawWaterfall(element, data) {
  const bars = data.waterfall;
  const trace = {
    type: "bar",
    orientation: "h",
    base: bars.map((bar) => Math.min(bar.start, bar.end)),
    x: bars.map((bar) => Math.abs(bar.end - bar.start)),
    y: bars.map((_, n) => n),
    marker: { color: bars.map((bar) => bar.colour), line: { color: bars.map((bar) => bar.colour), width: 1 } },
    text: bars.map((bar) => bar.text),
    textposition: "outside",
    textfont: { color: INK },
    hoverinfo: "skip",
  };
  const yaxis = { autorange: "reversed", automargin: true, tickvals: trace.y };
  yaxis.ticktext = bars.map((bar) => `${plain(bar.name)} `);
  const end = 1.12 * Math.max(...bars.map((bar) => bar.end), data.end);
  const look = layout(data, bars.length * ROW_PX + MARGIN.t + MARGIN.b, yaxis, end);
  return Plotly.newPlot(element, [trace], look, CONFIG);
}

function zoomAlong(leader, follower) {
  leader.on("plotly_relayout", () => {
    const range = leader.layout.xaxis.range;
    if (String(range) !== String(follower.layout.xaxis.range)) {
      Plotly.relayout(follower, { "xaxis.range": [...range] });
    }
  });
}

function sortBy(header) {
  const isFigure = header.classList.contains("figure");
  const order = header.getAttribute("aria-sort");
  const descends = order ? order === "ascending" : isFigure;
  const body = header.closest("table").tBodies[0];
  const cell = (row) => row.cells[header.cellIndex];
  const value = (row) => Number(cell(row).dataset.value ?? -Number.MAX_VALUE);
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) =>
    isFigure ? value(a) - value(b) : collator.compare(cell(a).textContent, cell(b).textContent);
  body.append(...[...body.rows].sort((a, b) => (descends ? compare(b, a) : compare(a, b))));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descends ? "descending" : "ascending");
}

async function main() {
  for (const header of document.querySelectorAll("th")) {
    header.tabIndex = 0;
    header.onclick = () => sortBy(header);
    header.onkeydown = (event) => event.key === "Enter" && sortBy(header);
  }
  const [packed, timeline, classes, memory, waterfall] = [
    "plot-data", "timeline", "classes", "memory", "waterfall",
  ].map((id) => document.getElementById(id));
  const data = await unpack(packed.textContent);
  drawKey(classes, data.classes);
  if (waterfall) await drawWaterfall(waterfall, data);
  await drawTimeline(timeline, data);
  await drawMemory(memory, data);
  zoomAlong(timeline, memory);
  zoomAlong(memory, timeline);
  document.body.dataset.ready = "true";
}

main();
