// Charts as SVG, from the plain descriptions of views/charts.py.
const DASHES = ["", "7 4", "2 3", "9 3 2 3"];
const MOST_MARKERS = 30, MOST_BANDS = 4, CHARACTER = 6.6;

function shape(parent, tag, attributes, text) {
  const made = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  if (text !== undefined) made.textContent = text;
  return made;
}

// Charts in a grid under one legend. A click on a name hides its series; `parent` remembers which.
function drawCharts(box, parent, charts) {
  const hidden = (parent.hiddenSeries ??= new Set());
  const named = new Map(charts.flatMap(({ series }) => series).reverse().map((one) => [one.name, one]));
  const names = new Set(charts.flatMap(({ series }) => series).map(({ name }) => name).filter(Boolean));
  parent.observer?.disconnect();
  parent.replaceChildren();
  const legend = make(parent, ".legend"), grid = make(parent, charts.length > 1 ? ".grid" : ".lone");
  for (const name of names) {
    const { colour, dash, mark } = named.get(name);
    const key = make(legend, "button.key", "", { "aria-pressed": !hidden.has(name) });
    const icon = shape(key, "svg", { width: 22, height: 10 });
    if (mark === "dots") shape(icon, "circle", { cx: 14, cy: 5, r: 4, fill: colour });
    else shape(icon, "path", { d: "M0 5H22", stroke: colour, "stroke-width": mark === "bars" ? 10 : 2.5, "stroke-dasharray": DASHES[mark === "bars" ? 0 : (dash ?? 0)] });
    key.append(name);
    key.onclick = () => (hidden.delete(name) || hidden.add(name), drawCharts(box, parent, charts));
  }
  const plots = charts.map((chart) => {
    const figure = make(grid, "figure.chart");
    if (chart.title) make(figure, "figcaption", chart.title);
    return new Plot(box, make(figure, ".plot"), { ...chart, series: chart.series.filter(({ name }) => !hidden.has(name)) });
  });
  const draw = () => plots.forEach((plot) => plot.fit());
  draw();
  (parent.observer = new ResizeObserver(() => requestAnimationFrame(draw))).observe(grid);
}

class Axis {
  constructor(options, values, zoom) {
    Object.assign(this, options);
    const known = values.filter((value) => value !== null && (!this.log || value > 0));
    let [low, high] = zoom ?? this.range ?? known.reduce(([a, b], v) => [Math.min(a, v), Math.max(b, v)], [Infinity, -Infinity]);
    if (this.names) [low, high] = [-0.5, this.names.length - 0.5];
    else if (low > high) [low, high] = this.log ? [1, 10] : [0, 1];
    if (this.zero && !zoom) [low, high] = [Math.min(low, 0), Math.max(high, 0)];
    if (low === high) [low, high] = this.log ? [low / 2, low * 2] : low ? [low - Math.abs(low) / 2, low + Math.abs(low) / 2] : [0, 1];
    this.warp = this.log ? Math.log : (value) => value;
    const margin = this.names || zoom ? 0 : 0.035 * (this.warp(high) - this.warp(low));
    this.ends = [this.warp(low) - (low === 0 ? 0 : margin), this.warp(high) + margin];
  }

  place(value) {
    return this.from + ((this.warp(value) - this.ends[0]) / (this.ends[1] - this.ends[0])) * (this.to - this.from);
  }

  valueAt(pixel) {
    const warped = this.ends[0] + ((pixel - this.from) / (this.to - this.from)) * (this.ends[1] - this.ends[0]);
    return this.log ? Math.exp(warped) : warped;
  }

  text(value) {
    return this.names ? this.names[value] : this.percent ? percent(value) : number(value, 4);
  }

  ticks(most) {
    const [low, high] = this.ends, run = (from, to) => Array.from({ length: Math.max(0, to - from + 1) }, (_, i) => from + i);
    if (this.names) return run(0, this.names.length - 1);
    if (this.log) {
      const unit = Math.log(this.log), powers = run(Math.ceil(low / unit), Math.floor(high / unit));
      return powers.filter((_, i) => i % Math.ceil(powers.length / (1.6 * most)) === 0).map((power) => this.log ** power);
    }
    const rough = (high - low) / most, decade = 10 ** Math.floor(Math.log10(rough));
    const gap = Math.max(this.whole ? 1 : 0, [1, 2, 5, 10].find((times) => times * decade >= rough) * decade);
    return run(Math.ceil(low / gap), Math.floor(high / gap)).map((index) => index * gap);
  }
}

class Plot {
  constructor(box, holder, chart) {
    Object.assign(this, { box, holder, chart, rows: Boolean(chart.y.names) });
    this.height = this.rows ? 46 + chart.y.names.length * Math.max(26, 8 * chart.series.filter(({ name }) => name).length + 12) : (chart.height ?? 230);
    holder.style.height = `${this.height}px`;
    holder.ondblclick = () => this.draw((this.zoom = null));
    holder.onpointerdown = (event) => (this.anchor = chart.x.names ? null : this.pointer(event)[0]);
    holder.onpointerup = (event) => this.zoomTo(this.pointer(event)[0]);
    holder.onpointermove = (event) => this.hover(...this.pointer(event));
    holder.onpointerleave = () => ((this.anchor = null), this.overlay?.replaceChildren(), tooltip(box, null));
  }

  fit() {
    if (this.holder.clientWidth && this.holder.clientWidth !== this.width) this.draw();
  }

  pointer({ clientX, clientY }) {
    const { left, top } = this.holder.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  zoomTo(pixel) {
    const ends = this.anchor && Math.abs(pixel - this.anchor) > 8 && [this.anchor, pixel].map((end) => this.x.valueAt(end));
    this.anchor = null;
    if (ends) this.draw((this.zoom = ends.sort((a, b) => a - b)));
  }

  draw() {
    const { chart, zoom, rows, height } = this, width = (this.width = this.holder.clientWidth);
    const inside = (one) => (_, i) => !zoom || (one.x[i] >= zoom[0] && one.x[i] <= zoom[1]);
    const spread = (one) => [one.low ?? [], one.high ?? []];
    const across = chart.series.flatMap((one) => [one.x, ...(rows ? spread(one) : [])].flat());
    const x = (this.x = new Axis(chart.x, [...across, ...chart.rules.map((rule) => rule.x)], zoom));
    const y = (this.y = new Axis(chart.y, chart.series.flatMap((one) => [one.y, ...spread(one)].flatMap((values) => values.filter(inside(one))))));
    const cut = (text, room) => (text.length * CHARACTER > room ? `${text.slice(0, Math.max(1, Math.floor(room / CHARACTER) - 1))}…` : text);
    const levels = y.ticks(5), labels = levels.map((value) => cut(y.text(value), 0.4 * width));
    Object.assign(x, { from: CHARACTER * Math.max(3, ...labels.map((text) => text.length)) + (y.label ? 28 : 10), to: width - 12 });
    Object.assign(y, rows ? { from: 8, to: height - 38 } : { from: height - 38, to: 8 });

    this.holder.replaceChildren();
    const svg = shape(this.holder, "svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": chart.title || y.label || "chart" });
    levels.forEach((value, index) => {
      shape(svg, "path", { d: `M${x.from} ${y.place(value)}H${x.to}`, class: value === 0 && !rows ? "zero" : "rule" });
      shape(svg, "text", { x: x.from - 6, y: y.place(value) + 4, "text-anchor": "end", class: rows ? "name" : "" }, labels[index]);
    });
    const marks = x.ticks(Math.max(2, width / 80));
    for (const value of marks) {
      if (!x.names) shape(svg, "path", { d: `M${x.place(value)} 8V${height - 38}`, class: value === 0 && rows ? "zero" : "rule" });
      const text = x.names ? cut(x.text(value), (x.to - x.from) / marks.length) : x.text(value);
      shape(svg, "text", { x: x.place(value), y: height - 23, "text-anchor": "middle", class: "tick" }, text);
    }
    shape(svg, "text", { x: (x.from + x.to) / 2, y: height - 5, "text-anchor": "middle" }, (x.label ?? "") + (zoom ? " (double-click to zoom out)" : ""));
    shape(svg, "text", { transform: `translate(12 ${(height - 30) / 2}) rotate(-90)`, "text-anchor": "middle" }, y.label ?? "");
    // A nested svg clips what zooming leaves outside.
    const frame = { x: x.from - (zoom ? 0 : 5), y: 0, width: Math.max(1, x.to - x.from + 10), height: height - 33 };
    const area = shape(svg, "svg", { ...frame, viewBox: Object.values(frame).join(" ") });
    this.points = chart.series.flatMap((one, index) => this.drawSeries(shape(area, "g", { class: "series", "data-name": one.name, color: one.colour }), one, index));
    chart.rules.forEach(({ x: value, label, colour, top }, index) => {
      const at = x.place(value), left = at > (x.from + x.to) / 2, style = `color: ${colour ?? "var(--text)"}`;
      shape(area, "path", { d: `M${at} 8V${height - 38}`, class: "marker", style });
      const place = { x: at + (left ? -5 : 5), y: top ? 18 : height - 45 - 14 * index, "text-anchor": left ? "end" : "start" };
      shape(area, "text", { ...place, class: "marker-label", style }, label);
    });
    this.overlay = shape(svg, "g", {});
  }

  drawSeries(group, one, index) {
    const { x, y, rows, chart } = this, { mark = "line" } = one;
    const slot = (rows ? y.to - y.from : x.to - x.from) / ((rows ? y : x).names?.length ?? one.x.length);
    const peers = chart.series.filter(({ name }) => name), side = one.name ? peers.indexOf(one) - (peers.length - 1) / 2 : 0;
    const thickness = rows ? 8 : Math.min(36, (0.8 * slot) / chart.series.length);
    const shift = mark === "bars" ? (index - (chart.series.length - 1) / 2) * thickness : 0;
    const points = one.x.map((value, i) => ({ one, i, px: x.place(value) + shift, py: y.place(one.y[i]) + (rows ? side * thickness : 0) }))
      .filter(({ i, px, py }) => one.x[i] !== null && one.y[i] !== null && Number.isFinite(px + py));
    const ranged = one.low ? points.filter(({ i }) => one.low[i] !== null) : [];
    const path = (pairs) => pairs.map((pair, i) => `${i ? "L" : "M"}${pair.map((value) => value.toFixed(1))}`).join("");
    if (mark === "line" && ranged.length > 1) {
      const edge = (values) => ranged.map(({ i, px }) => [px, y.place(values[i])]);
      shape(group, "path", { d: `${path([...edge(one.high), ...edge(one.low).reverse()])}Z`, class: chart.series.length > MOST_BANDS ? "band faint" : "band" });
    } else {
      for (const { i, px, py } of ranged) {
        const ends = [one.low[i], one.high[i]].map((end) => (rows ? [x.place(end), py] : [px, y.place(end)]));
        shape(group, "path", { d: path(ends), class: "line" });
      }
    }
    if (mark === "line" || mark === "path") {
      shape(group, "path", { d: path(points.map(({ px, py }) => [px, py])), class: "line", "stroke-dasharray": DASHES[one.dash ?? 0] });
    }
    points.forEach(({ px, py }, i) => {
      const floor = y.place(0);
      if (mark === "bars") shape(group, "rect", { x: px - thickness / 2, y: Math.min(py, floor), width: Math.max(1, thickness - 1), height: Math.abs(py - floor) });
      else if (mark === "path" && (i === 0 || i === points.length - 1)) shape(group, "circle", { cx: px, cy: py, r: 4.5, class: i ? "" : "hollow" });
      else if (mark === "dots" || (mark !== "bars" && points.length <= MOST_MARKERS)) shape(group, "circle", { cx: px, cy: py, r: mark === "dots" ? 4 : 2.6 });
    });
    return points;
  }

  hover(px, py) {
    if (!this.points?.length) return;
    const { x, y, rows, overlay } = this, trail = this.chart.series.some(({ mark, notes }) => mark === "path" || (mark === "dots" && notes && !rows));
    const distance = (point) => (rows ? Math.abs(point.py - py) : Math.hypot(point.px - px, trail ? point.py - py : 0));
    const nearest = this.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    const key = ({ one, i }) => (rows ? one.y : one.x)[i];
    const shown = trail ? [nearest] : this.points.filter((point) => key(point) === key(nearest));
    overlay.replaceChildren();
    if (this.anchor) shape(overlay, "rect", { x: Math.min(px, this.anchor), y: 8, width: Math.abs(px - this.anchor), height: this.height - 46, class: "selection" });
    for (const point of shown) shape(overlay, "circle", { cx: point.px, cy: point.py, r: 5, class: "hollow", color: point.one.colour });
    const { left, top } = this.holder.getBoundingClientRect(), [along, measure] = rows ? [y, x] : [x, y];
    tooltip(this.box, new DOMRect(left + nearest.px, top + py, 0, 0), (tip) => {
      make(tip, "b", [nearest.one.notes?.[nearest.i], `${along.names ? "" : `${along.label} `}${along.text(key(nearest))}`].filter(Boolean).join(": "));
      const table = make(tip, "table");
      for (const { one, i } of shown) {
        const range = one.low && one.low[i] !== null ? `${measure.text(one.low[i])} to ${measure.text(one.high[i])}` : "";
        const cells = tipRow(table, "●", one.name, measure.text((rows ? one.x : one.y)[i]), range);
        cells[0].style.color = one.colour;
        cells[3].className = "note";
      }
    });
  }
}

// A heading over charts, with a slider if there are several frames of them.
VIEWS.chart = (box, { title, note, frames, control }) => {
  heading(box, title, note);
  const controls = make(box, ".controls"), holder = make(box, "");
  const show = (index) => drawCharts(box, holder, frames[index]);
  if (control) slider(controls, control.name, show).offer(control.labels.map((text, index) => [index, text]), control.start);
  show(control?.start ?? 0);
};
