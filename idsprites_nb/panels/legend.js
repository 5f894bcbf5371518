// One legend for the charts that share its id. Which runs are hidden is kept in the page,
// so a click works while the kernel is busy.
const legends = (globalThis.idspritesLegends ??= { hidden: {}, events: new EventTarget() });
const DASHES = { solid: "", dash: "6 3", dashdot: "6 2 2 2", longdash: "11 3", longdashdot: "11 2 2 2" };
const SYMBOLS = {
  circle: "M-4,0a4,4 0 1,0 8,0a4,4 0 1,0 -8,0",
  square: "M-4,-4h8v8h-8z",
  diamond: "M0,-5l5,5l-5,5l-5,-5z",
  star: "M1.3,-1.7h4l-3.3,2.4l1.3,3.8l-3.3,-2.3l-3.3,2.3l1.3,-3.8l-3.3,-2.4h4l1.3,-3.9z",
  x: "M0,2.3l2.3,2.3l2.3,-2.3l-2.3,-2.3l2.3,-2.3l-2.3,-2.3l-2.3,2.3l-2.3,-2.3l-2.3,2.3l2.3,2.3l-2.3,2.3l2.3,2.3z",
  cross: "M4.8,1.6h-3.2v3.2h-3.2v-3.2h-3.2v-3.2h3.2v-3.2h3.2v3.2h3.2z",
  "triangle-up": "M-4.6,3h9.2l-4.6,-7z",
  "triangle-down": "M-4.6,-3h9.2l-4.6,7z",
  hourglass: "M4,4h-8l8,-8h-8z",
  bowtie: "M4,4v-8l-8,8v-8z",
};

function createSwatch([color, symbol, dash]) {
  const fill = symbol.endsWith("-open") ? "var(--jp-layout-color1)" : color;
  return `<svg width="40" height="12" viewBox="-20 -6 40 12" stroke="${color}">
    <path d="M-20,0h40" stroke-width="2" stroke-dasharray="${DASHES[dash]}"/>
    <path d="${SYMBOLS[symbol.replace("-open", "")]}" fill="${fill}"/></svg>`;
}

async function render({ model, el }) {
  await restoreUpdates(model);
  const id = model.get("legend_id");
  const getHidden = () => legends.hidden[id] ?? new Set();
  const getNames = () => model.get("entries").map(([name]) => name);
  let hiddenBeforeClick = getHidden();

  function setHidden(names) {
    legends.hidden[id] = new Set(names);
    legends.events.dispatchEvent(new Event(id));
  }

  function handleClick(name, event) {
    if (event.detail === 2) {
      const others = getNames().filter((other) => other !== name);
      const wasIsolated = !hiddenBeforeClick.has(name) && others.every((other) => hiddenBeforeClick.has(other));
      return setHidden(wasIsolated ? [] : others);
    }
    hiddenBeforeClick = getHidden();
    setHidden(getNames().filter((other) => hiddenBeforeClick.has(other) !== (other === name)));
  }

  function updateButtons() {
    getNames().forEach((name, index) => el.children[index].setAttribute("aria-pressed", !getHidden().has(name)));
  }

  function draw() {
    const buttons = model.get("entries").map(([name, style]) => {
      const button = document.createElement("button");
      button.innerHTML = createSwatch(style);
      button.append(name);
      button.title = "Click to hide or show, double-click to isolate";
      button.onclick = (event) => handleClick(name, event);
      return button;
    });
    el.replaceChildren(...buttons);
    updateButtons();
  }

  draw();
  model.on("change:entries", draw);
  legends.events.addEventListener(id, updateButtons);
  return () => legends.events.removeEventListener(id, updateButtons);
}

export default { render };
