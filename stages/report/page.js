"use strict";

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

// The page's data and its charting library travel as gzip in base64.
async function unpack(name) {
  const text = atob(byId(`packed-${name}`).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}

const libraryLoaded = unpack("library").then((source) => {
  document.head.append(Object.assign(document.createElement("script"), { textContent: source }));
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Chart.defaults.color = colour("soft");
  Chart.defaults.borderColor = "#8b93a126";
});

// A mark is a band {from, to} of x, a line {axis, at}, or words at {x, y}.
function drawMark({ ctx, chartArea: area, scales }, mark) {
  const x = (value) => scales.x.getPixelForValue(value);
  const y = (value) => scales.y.getPixelForValue(value);
  Object.assign(ctx, { fillStyle: colour("soft"), strokeStyle: mark.colour, lineWidth: 1.5 });
  ctx.font = `12px ${Chart.defaults.font.family}`;
  if ("from" in mark) {
    Object.assign(ctx, { fillStyle: mark.colour, globalAlpha: 0.2 });
    ctx.fillRect(x(mark.from), area.top, x(mark.to) - x(mark.from), area.height);
  } else if ("axis" in mark) {
    const upright = mark.axis === "x";
    const start = upright ? [x(mark.at), area.bottom] : [area.right, y(mark.at)];
    ctx.setLineDash([5, 4]);
    ctx.beginPath();
    ctx.moveTo(...start);
    ctx.lineTo(...(upright ? [start[0], area.top] : [area.left, start[1]]));
    ctx.stroke();
    const fitsLeft = start[0] - area.left > ctx.measureText(mark.text).width + 8;
    ctx.textAlign = fitsLeft ? "right" : "left";
    ctx.fillText(mark.text, start[0] + (fitsLeft ? -5 : 5), start[1] - 6);
  } else {
    ctx.textAlign = "center";
    ctx.fillText(mark.text, x(mark.x), y(mark.y) - 14);
  }
}

const marksPlugin = (marks) => ({
  id: "marks",
  beforeDatasetsDraw(chart) {
    for (const mark of marks) {
      chart.ctx.save();
      drawMark(chart, mark);
      chart.ctx.restore();
    }
  },
});

function scale({ names, ...own }) {
  const ticks = { maxRotation: 0, maxTicksLimit: 7, ...own.ticks };
  if (!names) return { ...own, ticks };
  return {
    ...own,
    ticks: { ...ticks, autoSkip: false, maxTicksLimit: 99, callback: (at) => names[at] },
    afterBuildTicks: (built) => (built.ticks = Object.keys(names).map((at) => ({ value: +at }))),
  };
}

function tooltip(scales) {
  const shown = (name, value) => {
    const format = { maximumSignificantDigits: 4, ...scales[name].ticks?.format };
    const text = scales[name].names?.[value] ?? value.toLocaleString("en", format);
    return [scales[name].title.text, text].filter(Boolean).join(": ");
  };
  return {
    displayColors: false,
    filter: ({ dataset }) => dataset.pointRadius !== 0,
    callbacks: {
      title: () => "",
      label: ({ raw, dataset }) =>
        [raw.note ?? dataset.label, shown("x", raw.x), shown("y", raw.y)].filter(Boolean),
    },
  };
}

async function draw(node, { datasets, scales, marks }) {
  await libraryLoaded;
  if (!node.isConnected) return;
  const labels = { usePointStyle: true, boxHeight: 7, filter: (item) => item.text };
  const legend = { display: datasets.filter((set) => set.label).length > 1, align: "start", labels };
  new Chart(node.appendChild(document.createElement("canvas")), {
    type: "scatter",
    data: { datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      locale: "en",
      layout: { padding: { top: 4, right: 8 } },
      scales: { x: scale(scales.x), y: scale(scales.y) },
      plugins: { legend, tooltip: tooltip(scales) },
    },
    plugins: [marksPlugin(marks)],
  });
  node.dataset.drawn = "";
}

async function drawFigures() {
  const figures = Object.entries(JSON.parse(await unpack("figures")));
  await Promise.all(figures.map(([id, figure]) => draw(byId(id), figure)));
}

const figuresDrawn = drawFigures();
