// What every view is built from. Text only ever reaches the page as a text node, never as markup.
const VIEWS = {};

function make(parent, name, text = "", attributes = {}) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag || "div");
  if (classes.length) made.className = classes.join(" ");
  if (text !== "") made.textContent = text;
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return parent ? parent.appendChild(made) : made;
}

function number(value, digits = 3) {
  if (value === null || value === undefined) return "n/a";
  const size = Math.abs(value);
  const text =
    size >= 1000 ? Math.round(value).toLocaleString("en-US")
    : size && size < 1e-3 ? Number(value.toPrecision(Math.min(digits, 2))).toExponential()
    : String(Number(value.toPrecision(digits)));
  return text.replaceAll("-", "−");
}

const percent = (value) => (value === null ? "n/a" : `${number(100 * value)}%`);
const signed = (value) => (value > 0 ? "+" : "") + number(value);
const counted = (count, noun) => `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function heading(box, title, note = "") {
  make(box, "h3", title);
  return make(box, "p.note", note);
}

function field(parent, label, tag, attributes = {}) {
  const wrapper = make(parent, "label.field");
  const caption = make(wrapper, "span", label);
  return Object.assign(make(wrapper, tag, "", { "aria-label": label, ...attributes }), { wrapper, caption });
}

// A control's `offer(options, chosen)` takes [value, text] pairs, and `chosen` reads the value back.
function menu(parent, label, changed) {
  const select = field(parent, label, "select");
  let values = [];
  select.onchange = () => changed(values[select.selectedIndex]);
  select.offer = (options, chosen) => {
    values = options.map(([value]) => value);
    select.replaceChildren(...options.map(([, text]) => new Option(text)));
    select.selectedIndex = Math.max(0, values.indexOf(chosen));
    return select;
  };
  return select;
}

function slider(parent, label, changed) {
  const input = field(parent, label, "input", { type: "range", min: 0 });
  const shown = make(input.caption, "b");
  let options = [];
  input.wrapper.classList.add("wide");
  // The label waits for `offer`, which comes with the drawing, so a busy kernel cannot part the two.
  input.oninput = () => changed(options[input.value][0]);
  input.offer = (offered, chosen) => {
    options = offered;
    input.max = Math.max(0, options.length - 1);
    input.value = Math.max(0, options.findIndex(([value]) => value === chosen));
    input.disabled = options.length < 2;
    shown.textContent = options[input.value]?.[1] ?? "";
    return input;
  };
  return input;
}

function runMenu(parent, names, changed, chosen = 0) {
  const select = menu(parent, "Run", changed).offer(names.map((name, index) => [index, name]), chosen);
  select.wrapper.hidden = names.length < 2;
  return select;
}

function outcome(parent, { correct, truncated, error }) {
  const verdict = error ? "! not judged" : correct ? "✓ correct" : "✗ wrong";
  make(parent, correct ? "span.right" : "span.wrong", verdict, error ? { title: error } : {});
  make(parent, "span.stop", truncated ? "cut off" : "ended", {
    title: truncated ? "Stopped by the token limit" : "Stopped by its own end token",
  });
}

// Responses as plain text. One that repeats is listed once, with its count.
function responseList(parent, responses, prefix = "") {
  const list = make(parent, ".list");
  for (const response of responses) {
    const row = make(list, ".rollout");
    const facts = make(row, ".facts");
    outcome(facts, response);
    if (response.count > 1) make(facts, "span.times", `×${response.count}`);
    const text = make(row, ".text");
    if (prefix) make(text, "span.before", prefix);
    text.append(response.response);
  }
  return list;
}

// One tooltip per view. `fill` writes its contents, and it is placed beside the rectangle `near`.
function tooltip(box, near, fill) {
  const tip = (box.tip ??= make(box, ".tip", "", { role: "tooltip" }));
  tip.replaceChildren();
  tip.hidden = !near;
  if (!near) return;
  fill(tip);
  const frame = box.getBoundingClientRect(), { offsetWidth: width, offsetHeight: height } = tip;
  const right = near.right - frame.left + 12, below = near.bottom - frame.top + 8;
  tip.style.left = `${Math.max(4, right + width < frame.width ? right : near.left - frame.left - width - 12)}px`;
  tip.style.top = `${Math.max(4, below + height < frame.height ? below : near.top - frame.top - height - 8)}px`;
}

function tipRow(table, ...cells) {
  const row = make(table, "tr");
  return cells.map((cell) => make(row, "td", cell));
}
