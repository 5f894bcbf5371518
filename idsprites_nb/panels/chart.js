// Draws a chart from its widget's state alone, so it also shows after a reload and in a second view.
const page = (globalThis.idspritesCharts ??= Promise.withResolvers());
const legends = (globalThis.idspritesLegends ??= { hidden: {}, events: new EventTarget() });

// plotly.js comes as a message and is loaded once a page. It is evaluated only once the panel's modules have loaded,
// so that it does not make them exceed anywidget's timeout.
function initialize({ model }) {
  model.on("msg:custom", (source) => {
    page.hasSource = true;
    page.resolve(source);
  });
}

async function loadPlotly() {
  const source = await page.promise;
  await new Promise((resolve) => setTimeout(resolve, 300));
  const module = { exports: {} };
  new Function("module", source)(module);
  return module.exports;
}

async function render({ model, el }) {
  await restoreUpdates(model);
  if (!page.hasSource) model.send("plotly.js");
  const Plotly = await (page.plotly ??= loadPlotly());
  const plot = el.appendChild(document.createElement("div"));
  const line = { type: "line", y0: 0, y1: 1, yref: "paper", line: { color: "#888888", width: 1, dash: "dot" } };
  const legendId = model.get("legend_id");
  let ownShapes = [];
  const shapes = (x = model.get("marker")) => (x === null ? ownShapes : [...ownShapes, { ...line, x0: x, x1: x }]);

  function draw() {
    if (!el.clientWidth) return;
    const { data, layout } = JSON.parse(model.get("figure"));
    ownShapes = layout.shapes ?? [];
    for (const trace of legendId ? data : []) trace.visible = !legends.hidden[legendId]?.has(trace.meta);
    const legend = { ...layout.legend, uirevision: data.map((trace) => trace.name).join() };
    const current = { legend, width: el.clientWidth, shapes: shapes(), uirevision: true };
    Plotly.react(plot, data, { ...layout, ...current }, { displayModeBar: false });
  }

  const room = new ResizeObserver(draw);
  room.observe(el);
  model.on("change:figure", draw);
  model.on("change:marker", () => plot.layout && Plotly.relayout(plot, { shapes: shapes() }));
  legends.events.addEventListener(legendId, draw);
  return () => {
    legends.events.removeEventListener(legendId, draw);
    room.disconnect();
    Plotly.purge(plot);
  };
}

export default { initialize, render };
