// When a busy page takes over two seconds to load a widget's module, anywidget drops every later message to it.
// This passes the messages to ipywidgets' own handler instead, and requests the state that was missed.
async function restoreUpdates(model) {
  const widget = await model.widget_manager.get_model(model.get("widget_id"));
  await widget._handle_comm_msg({ content: { data: {} } }).catch(() => {
    widget._handle_comm_msg = Object.getPrototypeOf(Object.getPrototypeOf(widget))._handle_comm_msg.bind(widget);
    widget.comm.on_msg(widget._handle_comm_msg);
    widget.comm.send({ method: "request_state" }, widget.callbacks());
  });
}

