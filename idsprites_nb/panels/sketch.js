// A canvas that reports one closed stroke, as [x, y] pairs, when the pointer lifts.
async function render({ model, el }) {
  await restoreUpdates(model);
  const canvas = Object.assign(document.createElement("canvas"), { width: 170, height: 170, className: "ids-sketch" });
  const pen = canvas.getContext("2d");
  let stroke = null;

  function draw(points) {
    pen.clearRect(0, 0, canvas.width, canvas.height);
    pen.beginPath();
    points.forEach(([x, y]) => pen.lineTo(x, y));
    pen.closePath();
    Object.assign(pen, { strokeStyle: "#009E73", fillStyle: "#009E7340", lineWidth: 2, lineJoin: "round" });
    pen.fill();
    pen.stroke();
  }

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    stroke = [[event.offsetX, event.offsetY]];
  };
  canvas.onpointermove = (event) => {
    if (!stroke) return;
    stroke.push([event.offsetX, event.offsetY]);
    draw(stroke);
  };
  canvas.onpointerup = () => {
    if (!stroke) return;
    model.set("points", stroke);
    model.save_changes();
    stroke = null;
  };
  draw(model.get("points"));
  el.append(canvas);
}

export default { render };
