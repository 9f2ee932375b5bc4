// Methods' credit against the advantage that Monte Carlo finds.
VIEWS.audit = (box, opening, source) => {
  let run = 0, chosen = null;
  heading(box, opening.title);
  const redraw = source.redrawing(async () => {
    const listed = opening.responses[run].map((text, index) => [index, text]).filter(([index]) => source.has("response", run, index));
    const index = listed.some(([one]) => one === chosen) ? chosen : listed[0]?.[0];
    const response = index === undefined ? null : await source.ask("response", run, index);
    return () => draw(listed, index, response);
  });
  const controls = make(box, ".controls");
  runMenu(controls, opening.runs, (index) => redraw((run = index)));
  const responseMenu = menu(controls, "Response", (index) => redraw((chosen = index)));
  responseMenu.wrapper.classList.add("widest");
  const [problem, list, footer] = [".problem", ".list", "p.note.footer"].map((name) => make(box, name));

  function draw(listed, index, response) {
    const all = opening.responses[run].length;
    responseMenu.offer(listed, index);
    for (const part of [problem, list]) part.replaceChildren();
    footer.textContent = listed.length < all ? `This is an embedded sample: ${listed.length} of the ${all} responses that were scored.` : "";
    if (!response) return;
    drawPrompt(problem, response);
    for (const { name, column, largest, unsigned } of response.rows) {
      const row = make(list, ".rollout"), layer = { signed: !unsigned, largest };
      const facts = make(row, ".facts.stacked");
      make(facts, "b", name);
      drawScale(facts, layer);
      paint(drawTokens(row, response), layer, column);
    }
    hoverTokens(box, list, (tip, { cluster }) => describeToken(tip, cluster, response.rows.map(({ name, column }) => [name, column])));
  }

  (source.onchange = redraw)();
};
