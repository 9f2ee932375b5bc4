// A widget that is never displayed. It carries questions from the views on the page to their kernel.
export default {
  initialize({ model }) {
    const kernel = model.get("kernel"), waiting = new Map();
    const links = (window.workbenchLinks ??= new Map());
    const announce = () => window.dispatchEvent(new CustomEvent("workbench", { detail: { kernel } }));
    const ask = (view, question) =>
      new Promise((resolve, reject) => {
        const id = Math.random();
        waiting.set(id, { resolve, reject });
        model.send({ id, view, question });
      });
    function unlink() {
      links.delete(kernel);
      for (const { reject } of waiting.values()) reject(new Error("The kernel has stopped."));
      waiting.clear();
      announce();
    }

    model.on("msg:custom", ({ id, json, error }) => {
      if (error) waiting.get(id)?.reject(new Error(error));
      else waiting.get(id)?.resolve(JSON.parse(json));
      waiting.delete(id);
    });
    model.on("comm_live_update", unlink);
    // A widget hears of a restart, but not of a kernel that is shut down or dies.
    const connection = model.widget_manager?.kernel;
    connection?.disposed?.connect(unlink);
    connection?.statusChanged?.connect((_, status) => /dead|restarting/.test(status) && unlink());
    // Saved widget state also makes a model, with no kernel behind it. Only a reply proves the link.
    ask(null, []).then(() => (links.set(kernel, ask), announce()), () => {});
    return unlink;
  },
  render() {},
};
