// Methods' credit against the advantage that Monte Carlo finds.
VIEWS.audit = (box, opening, source) => {
  let run = 0, chosen = null;
  const note = heading(box, opening.title);
  const redraw = source.redrawing(async () => {
    const audit = opening.audits[run], listed = audit.responses.map((text, index) => [index, text]).filter(([index]) => source.has("response", run, index));
    const index = listed.some(([one]) => one === chosen) ? chosen : listed[0]?.[0];
    const response = index === undefined ? null : await source.ask("response", run, index);
    return () => draw(audit, listed, index, response);
  });
  runMenu(make(box, ".controls"), opening.runs, (index) => redraw((run = index)));
  const scores = make(box, ".scores"), remarks = make(box, "ul.findings");
  make(box, "h4", "Along one response");
  const responseMenu = menu(make(box, ".controls"), "Response", (index) => redraw((chosen = index)));
  responseMenu.wrapper.classList.add("widest");
  const [problem, curve, list] = [".problem", ".value", ".list"].map((name) => make(box, name));
  const footer = make(box, "p.note.footer");

  function draw(audit, listed, index, response) {
    note.textContent = audit.note;
    drawCharts(box, scores, audit.charts);
    responseMenu.offer(listed, index);
    for (const part of [remarks, problem, list]) part.replaceChildren();
    for (const remark of audit.remarks) make(remarks, "li", remark);
    footer.textContent = listed.length < audit.responses.length ? `This is an embedded sample: ${listed.length} of the ${audit.responses.length} responses that were scored.` : "";
    if (!response) return;
    drawPrompt(problem, response);
    drawCharts(box, curve, [response.chart]);
    for (const { name, column, largest } of response.rows) {
      const row = make(list, ".rollout"), layer = { signed: true, largest };
      const facts = make(row, ".facts.stacked");
      make(facts, "b", name);
      drawScale(facts, layer);
      paint(drawTokens(row, response), layer, column);
    }
    hoverTokens(box, list, (tip, { cluster }) => describeToken(tip, cluster, response.rows.map(({ name, column }) => [name, column])));
  }

  (source.onchange = redraw)();
};
