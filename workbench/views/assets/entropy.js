// Entropy over training, and at one step.
VIEWS.entropy = (box, opening, source) => {
  let step = opening.steps.at(-1);
  heading(box, opening.title, opening.note);
  drawCharts(box, make(box, ".over-training"), opening.charts);
  if (step === undefined) return void make(box, "p.empty", opening.reason);
  make(box, "h4", "Tokens at one step");
  const redraw = source.redrawing(async () => {
    const steps = opening.steps.filter((one) => source.has("tokens", one));
    const shown = steps.includes(step) ? step : steps.at(-1), answer = await source.ask("tokens", shown);
    return () => draw(steps, shown, answer);
  });
  const stepSlider = slider(make(box, ".controls"), "Step", (value) => redraw((step = value)));
  const [holder, frequent, footer] = [".at-step", ".frequent", "p.note.footer"].map((name) => make(box, name));

  function draw(steps, shown, { charts, forks, note }) {
    stepSlider.offer(steps.map((one) => [one, one]), shown);
    drawCharts(box, holder, charts);
    frequent.replaceChildren();
    make(frequent, "figcaption", "The most frequent tokens among the fifth with the highest entropy");
    for (const { name, colour, tokens } of forks) {
      const row = make(frequent, ".chips");
      make(row, "b.method", name).style.borderColor = colour;
      for (const [token, share, entropy] of tokens) {
        const chip = make(row, "span.chip", "", { title: `Mean entropy ${number(entropy)} nats` });
        make(chip, "code", quoted(token));
        chip.append(`${Math.round(100 * share) || "<1"}%`);
      }
    }
    const sampled = steps.length < opening.logged ? `The slider offers a sample: ${steps.length} of ${opening.logged} logged steps.` : "";
    footer.textContent = [note, sampled].filter(Boolean).join(" ");
  }

  (source.onchange = redraw)();
};
