// A run as it goes: its progress, curves and latest samples.
function drawWatch(box, parent, { title, note, share, charts, samples }) {
  parent.parts ??= ["h3", "p.note.progress-note", "progress", "", ".samples"].map((name) => make(parent, name));
  const [name, status, bar, curves, latest] = parent.parts;
  name.textContent = title;
  status.textContent = note;
  bar.value = share;
  drawCharts(box, curves, charts);
  latest.replaceChildren();
  if (!samples) return;
  make(latest, "h4", `Samples from step ${samples.step}`);
  drawPrompt(make(latest, ".problem"), samples);
  responseList(latest, samples.responses);
}

VIEWS.watch = (box, opening, source) => {
  const holder = make(box, "");
  (source.onpush = (frame) => drawWatch(box, holder, frame))(opening);
};
