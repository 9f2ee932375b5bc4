// Which problems were gained and lost.
VIEWS.problems = (box, opening, source) => {
  let step = opening.steps.at(-1), category = null, run = 0, problem = null;
  heading(box, opening.title);
  const redraw = source.redrawing(async () => {
    const steps = opening.steps.filter((one) => source.has("map", run, one)), at = steps.includes(step) ? step : steps.at(-1);
    const optional = (...question) => (source.has(...question) ? source.ask(...question) : null);
    const map = steps.length ? await source.ask("map", run, at) : null;
    const rollouts = problem === null || !map?.blocks ? null : await optional("rollouts", run, map.step, problem);
    return () => {
      stepSlider.offer(steps.map((one) => [one, `step ${one}`]), at);
      footer.textContent = steps.length < opening.steps.length ? `This is an embedded sample: ${steps.length} of ${opening.steps.length} evaluations. ` : "";
      drawMap(map, rollouts);
    };
  });
  const controls = make(box, ".controls");
  runMenu(controls, opening.runs, (index) => redraw((run = index)));
  const stepSlider = slider(controls, "Checkpoint", (value) => redraw((step = value)));
  const categories = [[null, "all"], ...opening.categories.map((name) => [name, name])];
  menu(controls, "Category", (value) => redraw((category = value))).offer(categories).wrapper.hidden = categories.length < 2;
  const [blocks, opened, footer] = [".blocks", ".opened", "p.note.footer"].map((name) => make(box, name));

  function drawMap(map, rollouts) {
    const focused = blocks.contains(blocks.getRootNode().activeElement);
    blocks.replaceChildren();
    opened.replaceChildren();
    if (!map?.blocks) return void make(opened, "p.empty", map?.reason ?? "This map was not embedded. A live kernel shows it.");
    let missing = 0;
    for (const { name, help, counts, cells } of map.blocks) {
      const block = make(blocks, ".block"), inside = cells.filter((cell) => category === null || cell[4] === category);
      const count = counts.reduce((sum, [one, size]) => sum + (category === null || one === category ? size : 0), 0);
      make(block, "b", `${name}: ${count}`, { title: help });
      const grid = make(block, ".squares");
      for (const [id, prompt, before, after] of inside) {
        const told = `${before} → ${after} of ${map.samples} correct`, held = source.has("rollouts", run, map.step, id);
        const square = make(grid, held ? "button.square" : "button.square.unheld", "", { "aria-label": `${prompt}: ${told}`, "aria-pressed": id === problem });
        missing += !held;
        square.style.background = shade({ signed: true, largest: 0.5 }, (after - before) / map.samples);
        square.onclick = () => redraw((problem = id));
        square.onpointerenter = () => tooltip(box, square.getBoundingClientRect(), (tip) => (make(tip, "b", prompt), make(tip, "", told)));
        square.onpointerleave = () => tooltip(box, null);
        if (focused && id === problem) square.focus({ preventScroll: true });
      }
      if (count > inside.length) make(block, "span.note", `and ${count - inside.length} more`);
    }
    const key = make(opened, ".colours");
    drawScale(key, { signed: true, largest: 0.5 });
    make(key, "span", `change in a problem's share of correct samples. Solved means at least 1 of ${map.samples}, so a lone success comes and goes by chance.`);
    if (missing) footer.append(`The rollouts of ${counted(missing, "problem")}, drawn dashed, were not embedded. A live kernel shows them.`);
    if (!rollouts) return void make(opened, "p.empty", problem === null ? "Click a square to read its rollouts." : "This problem's rollouts were not embedded.");
    drawPrompt(make(opened, ".problem"), rollouts);
    const sides = make(opened, ".sides");
    for (const { title, responses } of rollouts.sides) {
      const side = make(sides, "");
      make(side, "figcaption", title);
      responseList(side, responses);
    }
  }

  (source.onchange = redraw)();
};
