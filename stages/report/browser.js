
// The pair browser. Stored text enters the page only as text nodes.

const PAGE = 100;
const OUTCOMES = { "00": "neither", "01": "only Strong", 10: "only Cheap", 11: "both" };
const proposals = document.body.dataset.mode === "proposal";
const alpha = Number(document.body.dataset.alpha);
let shownPair = null;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), className ? { className } : {});
  node.append(...children.filter(Boolean));
  return node;
}

const chip = (tone, text) => element("span", `chip ${tone}`, text);
const nameOf = (pair) => pair.task + (pair.repeat ? ` (repeat ${pair.repeat})` : "");
const inWindow = (pair, checkpoint) => pair.a !== null && pair.a <= checkpoint && checkpoint <= pair.b;

function step(pair, detail, arm, [number, action, observation, reasoning]) {
  const cheap = arm === "cheap";
  const q = cheap ? detail.q[number - 1] : undefined;
  const signals = (cheap && detail.fired[number]) || [];
  return element(
    "div",
    cheap && inWindow(pair, number) ? "step inside" : "step",
    element(
      "small",
      "",
      `Step ${number}` + (q === undefined ? "" : ` · q = ${q.toFixed(2)}`),
      ...signals.flatMap((signal) => [" ", chip("grey", signal)]),
    ),
    reasoning && element("details", "", element("summary", "", "Reasoning"), element("pre", "", reasoning)),
    element("pre", "action", action),
    observation && element("pre", "observation", observation),
  );
}

function side(pair, detail, arm, title, outcome) {
  const result = outcome === "1" ? "succeeded" : "failed";
  const ending = detail[arm].ending.replaceAll("_", " ");
  return element(
    "div",
    `side-${arm}`,
    element("h4", "", title, chip(result, ending ? `${result}: ${ending}` : result)),
    ...detail[arm].steps.map((found) => step(pair, detail, arm, found)),
  );
}

function windowNote(pair, detail) {
  if (!pair.status) return null;
  const who = detail.source === "manual" ? "A user" : "The teacher";
  const span = pair.a === pair.b ? `step ${pair.a}` : `one of steps ${pair.a} to ${pair.b}`;
  const told = pair.a === null
    ? `No window (${pair.status}). `
    : `${who} would hand off ${proposals ? "in place of" : "after"} ${span}. `;
  return element("blockquote", "", element("b", "", told), detail.reason);
}

function qFigure(pair, q) {
  const data = q.map((y, i) => ({ x: i + 1, y }));
  const look = { showLine: true, borderWidth: 2, borderColor: colour("strong"), backgroundColor: colour("strong") };
  const every = Math.ceil(q.length / 16);
  const names = Object.fromEntries(data.filter(({ x }) => x % every === 0).map(({ x }) => [x, `${x}`]));
  const title = (text) => ({ text, display: true });
  return {
    datasets: [{ data, clip: 6, ...look }],
    scales: {
      x: { title: title("checkpoint"), min: 0.5, max: q.length + 0.5, grid: { display: false }, names },
      y: { title: title("q"), min: 0, max: 1, ticks: { stepSize: 0.5 } },
    },
    marks: [
      pair.a && { from: pair.a - 0.5, to: pair.b + 0.5, colour: colour("window") },
      alpha && { axis: "y", at: alpha, text: "α", colour: colour("grey") },
    ].filter(Boolean),
  };
}

async function showPair(pair) {
  shownPair = pair;
  const detail = pair.stored && JSON.parse(await unpack(pair.chunk))[pair.place];
  if (shownPair !== pair) return;
  const pane = byId("pair");
  pane.querySelectorAll("canvas").forEach((old) => Chart.getChart(old).destroy());
  const chart = detail && detail.q.length > 0 && element("div", "chart");
  const parts = detail
    ? [
        element("pre", "prompt", detail.prompt),
        chart,
        windowNote(pair, detail),
        element(
          "div",
          "sides",
          side(pair, detail, "cheap", "Cheap", pair.ab[0]),
          side(pair, detail, "strong", "Strong", pair.ab[1]),
        ),
      ]
    : [
        element("pre", "prompt", pair.prompt),
        element("p", "", "This file has no room for these trajectories. ",
          element("code", "", "switchpoint show TASK"), " prints them."),
      ];
  const title = [nameOf(pair), chip(`ab${pair.ab}`, OUTCOMES[pair.ab]), chip("grey", pair.split)];
  pane.replaceChildren(element("h3", "", ...title), ...parts.filter(Boolean));
  pane.scrollTop = 0;
  if (chart) await draw(chart, qFigure(pair, detail.q));
}

function listItem(pair) {
  const marked = pair.a === null ? pair.status : `window ${pair.a}–${pair.b}`;
  const facts = [`${pair.cheap_steps} and ${pair.strong_steps} steps`, marked, !pair.stored && "summary only"];
  const button = element(
    "button",
    "",
    chip(`ab${pair.ab}`, OUTCOMES[pair.ab]),
    element("b", "", nameOf(pair)),
    element("small", "", facts.filter(Boolean).join(" · ")),
  );
  button.title = pair.prompt;
  button.onclick = () => {
    byId("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    return showPair(pair);
  };
  return button;
}

function extendList(matches, from) {
  byId("list").append(...matches.slice(from, from + PAGE).map(listItem));
  if (matches.length <= from + PAGE) return;
  const more = element("button", "", "Show more");
  more.onclick = () => {
    more.remove();
    extendList(matches, from + PAGE);
  };
  byId("list").append(more);
}

function filter(pairs) {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const chosen = ["ab", "split", "status"].map((name) => [name, byId(name).value]);
  const matches = pairs.filter(
    (pair) =>
      chosen.every(([name, value]) => !value || pair[name] === value) &&
      words.every((word) => pair.text.includes(word)),
  );
  byId("matches").textContent = `${matches.length.toLocaleString("en")} of ${pairs.length.toLocaleString("en")} pairs`;
  byId("list").replaceChildren();
  extendList(matches, 0);
  if (matches.length) return byId("list").firstChild.onclick();
  shownPair = null;
  byId("pair").replaceChildren(element("p", "", "No pair matches."));
}

async function startBrowser() {
  if (!byId("browse")) return;
  const { columns, rows, chunk: size } = JSON.parse(await unpack("index"));
  const pairs = rows.map((row, number) => {
    const pair = { chunk: Math.floor(number / size), place: number % size };
    columns.forEach((name, i) => (pair[name] = row[i]));
    pair.stored = byId(`packed-${pair.chunk}`) !== null;
    pair.text = `${pair.task} ${pair.prompt}`.toLowerCase();
    return pair;
  });
  for (const name of ["split", "status"]) {
    const values = [...new Set(pairs.map((pair) => pair[name]))].filter(Boolean).sort();
    byId(name).append(...values.map((value) => new Option(value === "ok" ? "has one" : value, value)));
  }
  for (const name of ["search", "ab", "split", "status"]) byId(name).oninput = () => filter(pairs);
  await filter(pairs);
}

Promise.all([figuresDrawn, startBrowser()]).then(() => (document.body.dataset.ready = ""));
