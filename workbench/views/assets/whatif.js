// One stored step under several credit rules, side by side.
const UNHELD = "This setting was not embedded. A live kernel computes any; without one, move one slider at a time.";

VIEWS.whatif = (box, opening, source) => {
  const rules = opening.rules, values = rules.map(({ knobs }) => knobs.map(({ start }) => start));
  let measure = "credit", shared = true, shown = {}, rows = [], replays = [], layers = [];
  heading(box, opening.title, opening.note);
  // The text is drawn first and coloured after, since replaying a large step takes a while.
  const reload = source.redrawing(async () => {
    // Within a step, the colours can be asked for alongside the text.
    const [run, step] = shown.place ?? [];
    if (run === picker.run && step === picker.step && picker.group !== undefined) replay([run, step, picker.group]).catch(() => {});
    const loaded = await picker.load();
    return () => (drawRollouts((shown = loaded)), recolour());
  });
  const recolour = source.redrawing(async () => {
    const { place } = shown, answers = place ? await replay(place) : [];
    return () => place === shown.place && drawReplays((replays = answers));
  });
  const replay = ([run, step, group]) =>
    Promise.all(values.map((positions, rule) => {
      const question = ["replay", run, step, rule, [...positions], group];
      return source.has(...question) ? source.ask(...question) : { reason: UNHELD };
    }));
  const picker = new Picker(box, opening, source, reload);
  menu(picker.lower, "Colour by", (key) => recolour((measure = key))).offer([["credit", "Credit"], ["weighted", "Credit × weight in the loss"]]);
  menu(picker.lower, "Scale", (key) => recolour((shared = key))).offer([[true, "one for all"], [false, "each its own"]]);
  const problem = make(box, ".problem"), list = make(box, ".list.tall"), table = make(list, ".columns");
  const footer = make(box, "p.note.footer");
  table.style.gridTemplateColumns = `max-content repeat(${rules.length}, minmax(170px, 1fr))`;
  make(table, ".rule-head");
  const notes = rules.map((rule, index) => {
    const head = make(table, ".rule-head");
    make(head, "b.method", rule.name).style.borderColor = rule.colour;
    const note = make(head, ".rule-note");
    rule.controls = rule.knobs.map((knob, place) => (knob.numeric ? slider : menu)(head, knob.name, (value) => recolour((values[index][place] = value))));
    return note;
  });
  const showKnobs = () => rules.forEach(({ knobs, controls }, index) =>
    knobs.forEach(({ labels }, place) => controls[place].offer(labels.map((text, i) => [i, text]), values[index][place])));
  showKnobs();
  const body = make(table, ".cells");

  function drawRollouts({ show, group, rollouts = [], reason, note }) {
    show();
    for (const part of [problem, body]) part.replaceChildren();
    if (reason) make(problem, "p.empty", reason);
    if (group) drawPrompt(problem, group);
    [replays, rows] = [[], []];
    const cells = rollouts.map((rollout) => (drawFacts(make(body, ".cell"), rollout), rules.map(() => make(body, ".cell"))));
    picker.lazily(list, shown, cells.map(([first]) => first), (row) => {
      rows[row] = cells[row].map((cell) => ({ mean: make(cell, "span.mean", "", { title: "Mean over the response's tokens" }), spans: drawTokens(cell, rollouts[row]) }));
      for (const span of rows[row].flatMap(({ spans }) => spans)) span.episode = rollouts[row].episode;
      paintRow(row);
    });
    footer.textContent = note ?? "";
  }

  function drawReplays() {
    showKnobs();
    const most = Math.max(...replays.map((replay) => replay.largest?.[measure] ?? 0));
    layers = replays.map((replay) => ({ signed: true, largest: (shared ? most : replay.largest?.[measure]) || 1 }));
    notes.forEach((note) => note.replaceChildren());
    replays.forEach((replay, index) => {
      if (!replay.reason) drawScale(notes[index], layers[index]);
      make(notes[index], replay.reason ? "p.absent" : "p.note", replay.reason ?? replay.note);
    });
    rows.forEach((_, row) => paintRow(row));
  }

  function paintRow(row) {
    replays.forEach((replay, index) => {
      const own = replay.episodes?.[shown.rollouts[row].episode], cell = rows[row][index], look = `${measure} ${layers[index].largest}`;
      if (cell.replay === replay && cell.look === look) return;
      Object.assign(cell, { replay, look });
      cell.mean.textContent = own ? signed(own.means[measure]) : replay.reason ? "" : "not trained on";
      paint(cell.spans, layers[index], own?.[measure], own?.mask);
    });
  }

  hoverTokens(box, body, (tip, { cluster, episode }) =>
    describeToken(tip, cluster, rules.map(({ name }, index) => [name, replays[index]?.episodes?.[episode]?.[measure]])));
  (source.onchange = reload)();
};
