"use strict";

const byId = (id) => document.getElementById(id);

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
});

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

async function draw(node, { data, layout }) {
  await libraryLoaded;
  if (!node.isConnected) return;
  const axis = { gridcolor: "#8b93a126", zerolinecolor: "#8b93a166", automargin: true, fixedrange: true, ticklabelstandoff: 4 };
  const titled = (own) => ({ ...axis, ...own, title: { standoff: 8, font: { size: 12 }, ...own.title } });
  const themed = {
    font: { family: getComputedStyle(node).fontFamily, size: 12, color: colour("soft") },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    margin: { l: 8, r: 12, t: 10, b: 8 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    ...layout,
    xaxis: titled(layout.xaxis),
    yaxis: titled(layout.yaxis),
  };
  await Plotly.newPlot(node, data, themed, { displayModeBar: false, responsive: true });
  node.dataset.drawn = "";
}

// One chart at a time, so that the page can be read and scrolled meanwhile.
async function drawFigures() {
  for (const [id, figure] of Object.entries(JSON.parse(await unpack("figures")))) {
    await draw(byId(id), figure);
    await new Promise((resume) => setTimeout(resume));
  }
}

const figuresDrawn = drawFigures();
