// Keeps the panel of the active cell in view while its charts appear. JupyterLab scrolls to a cell before it has output.
function render({ el }) {
  const observer = new ResizeObserver(([{ target }]) => {
    if (target.closest(".jp-Cell.jp-mod-active")) target.scrollIntoView({ block: "nearest" });
  });
  const attachment = new ResizeObserver(() => {
    const panel = el.closest(".ids-panel");
    if (!panel) return;
    attachment.disconnect();
    observer.observe(panel);
    setTimeout(() => observer.disconnect(), 5000);
  });
  attachment.observe(el);
}

export default { render };
