// Every run in a folder, one of them followed, and a form that starts another.
const POLL_MILLISECONDS = 2000;
const COLUMNS = [
  ["method", "Method"], ["seed", "Seed", String], ["setting", "Model and task"], ["status", "Status"], ["steps", "Steps", number],
  ["pass", "Held-out pass@1", (value) => (value === null ? "n/a" : `${(100 * value).toFixed(1)}%`)], ["gain", "Change", (value) => (value === null ? "n/a" : signed(Math.round(1000 * value) / 10))],
  ["entropy", "Entropy", number], ["created", "Started (UTC)"],
];

VIEWS.dashboard = (box, opening, source) => {
  let listing = opening, order = { key: "created", sign: -1 }, chosen = null, frame = null, drawn = "";
  const note = heading(box, opening.title);
  const table = make(make(box, ".list"), "table.runs"), watch = make(box, ".followed");
  const head = make(make(table, "thead"), "tr"), body = make(table, "tbody");
  const headers = COLUMNS.map(([key, label, format]) => {
    const cell = make(head, format ? "th.numeric" : "th");
    make(cell, "button", label).onclick = () => drawTable((order = { key, sign: order.key === key ? -order.sign : 1 }));
    return cell;
  });
  make(box, "h4", "Start a run");
  const form = make(box, "form.controls"), launches = make(box, "ul.findings.launches"), refusal = make(box, "p.absent.refusal");
  const inputs = {
    method: field(form, "Method", "input", { list: "methods", size: 12, value: "grpo", required: "" }),
    preset: menu(form, "Preset", () => {}).offer(opening.presets.map((name) => [name, name]), "tiny"),
    task: field(form, "Task", "input", { list: "tasks", size: 9, placeholder: "the preset's" }),
    steps: field(form, "Steps", "input", { placeholder: "the preset's", size: 9 }),
    seed: field(form, "Seed", "input", { value: "0", size: 2 }),
    more: field(form, "More settings", "input", { placeholder: "learning_rate=3e-4 kl_weight=0" }),
  };
  inputs.more.wrapper.classList.add("wide");
  for (const id of ["methods", "tasks"]) make(form, "datalist", "", { id }).append(...opening[id].map((name) => new Option(name)));
  const start = make(form, "button.primary", "Start");
  form.onsubmit = async (event) => {
    event.preventDefault();
    start.disabled = true;
    refusal.textContent = "";
    const values = Object.fromEntries(Object.entries(inputs).map(([key, input]) => [key, input.value.trim()]));
    await source.fetch("start", values).then(() => (chosen = null), (error) => (refusal.textContent = error.message));
    start.disabled = false;
    redraw();
  };

  function drawTable() {
    const { key, sign } = order, missing = (row) => row[key] === null;
    const rows = listing.rows.toSorted((a, b) => missing(a) - missing(b) || sign * ((a[key] > b[key]) - (a[key] < b[key])));
    headers.forEach((cell, index) => cell.setAttribute("aria-sort", COLUMNS[index][0] !== key ? "none" : sign > 0 ? "ascending" : "descending"));
    body.replaceChildren();
    for (const row of rows) {
      const line = make(body, "tr", "", { title: row.folder, tabindex: 0, "aria-selected": row.folder === frame?.folder });
      for (const [name, , format] of COLUMNS) make(line, format ? "td.numeric" : "td", format ? format(row[name]) : name === "method" ? "" : row[name].slice(0, name === "created" ? 16 : 80));
      make(line.firstChild, "span.method", row.method).style.borderColor = row.colour;
      line.onclick = () => redraw((chosen = row.folder));
      line.onkeydown = ({ key: pressed }) => pressed === "Enter" && line.onclick();
    }
  }

  const redraw = source.redrawing(async () => {
    const ask = (...question) => (source.link ? source.link(source.state.view, question) : source.ask(...question));
    const fresh = source.link ? await ask("listing") : listing;
    const folder = (fresh.rows.find((row) => row.folder === chosen) ?? fresh.rows.find((row) => row.status === "running") ?? fresh.rows[0])?.folder;
    const followed = folder && source.has("watch", folder) ? await ask("watch", folder) : null;
    return () => {
      // Drawing again what has not changed would take away the pointer's tooltip and the keyboard's focus.
      const now = JSON.stringify([fresh, followed, Boolean(source.link)]);
      if (now === drawn) return;
      [listing, frame, drawn] = [fresh, followed, now];
      note.textContent = `${listing.note} ${source.link ? "Click a run to follow it." : "This is a snapshot. Following runs, and starting one, need a live kernel."}`;
      start.disabled = !source.link;
      drawTable();
      launches.replaceChildren(...listing.launches.map((text) => make(null, "li", text)));
      watch.hidden = !frame;
      if (frame) drawWatch(box, watch, frame);
    };
  });
  (source.onchange = redraw)();
  poll(new WeakRef(box), new WeakRef(source));
};

function poll(heldBox, heldSource) {
  const timer = setInterval(() => {
    const source = heldSource.deref();
    if (!source) clearInterval(timer);
    else if (source.link && heldBox.deref()?.isConnected && !document.hidden) source.onchange();
  }, POLL_MILLISECONDS);
}
