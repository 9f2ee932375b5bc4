// Under the explorer: continuations from just before a token.
function forkPanel(box, options, source, picker) {
  const panel = make(box, ".fork"), controls = make(panel, ".controls"), result = make(panel, ".fork-result");
  let { samples, checkpoint } = options, place = options.stored.at(-1);
  ({ checkpoint, samples } = place ?? { checkpoint, samples });
  const checkpointMenu = menu(controls, "Continue with", (step) => redraw((checkpoint = step)));
  const sampleMenu = menu(controls, "Continuations", (count) => redraw((samples = count)));
  const storedMenu = menu(controls, "Computed forks", (index) => {
    ({ checkpoint, samples } = place = options.stored[index]);
    picker.go({ run: place.run, step: place.step, group: place.group });
  });
  storedMenu.offer(options.stored.map((one, i) => [i, `step ${one.step}, episode ${one.episode}, token ${one.position + 1}, checkpoint ${one.checkpoint}`]), options.stored.length - 1);
  storedMenu.wrapper.hidden = options.stored.length < 2;

  const redraw = source.redrawing(async () => {
    const steps = options.checkpoints[picker.run], at = place;
    const from = steps.includes(checkpoint) ? checkpoint : (steps.findLast((step) => step < picker.step) ?? 0);
    checkpointMenu.offer(steps.map((step) => [step, step ? `checkpoint ${step}` : "the starting model"]), from);
    sampleMenu.offer([...new Set([8, 16, 32, 64, 128, 256, samples])].sort((a, b) => a - b).map((count) => [count, count]), samples);
    const question = at && ["fork", at.run, at.step, at.episode, at.position, from, samples];
    const say = (text) => () => result.replaceChildren(make(null, "p.empty", text));
    if (!at && source.link) return say("Click a token to sample continuations from just before it.");
    if (!at || !source.has(...question)) return say("Sampling from a token needs a live kernel.");
    say("Sampling…")();
    return source.ask(...question).then((answer) => () => draw(answer), (error) => say(error.message));
  });

  function draw({ correct, count, low, high, prefix, taken, branches, responses }) {
    result.replaceChildren();
    const verdict = make(result, "p.verdict");
    make(verdict, "b", `${correct} of ${count} succeed`);
    verdict.append(" from just before ", make(null, "code", quoted(taken)), `: ${percent(correct / count)} (95% interval ${percent(low)} to ${percent(high)}).`);
    const sides = make(result, ".sides.narrow"), table = make(make(sides, ""), "table.branches");
    const head = make(table, "tr");
    for (const text of ["Next token", "Succeed", ""]) make(head, "th", text);
    for (const branch of branches) {
      const cells = tipRow(table, "", `${branch.correct} of ${branch.count}`, "");
      make(cells[0], "code", quoted(branch.token));
      if (branch.taken) make(cells[0], "span.note", " as stored");
      for (const [part, kind] of [[branch.correct, "up"], [branch.count - branch.correct, "down"]]) {
        make(cells[2], `span.bar.${kind}`).style.width = `${(110 * part) / count}px`;
      }
    }
    responseList(sides, responses, prefix);
  }

  function mark(spans) {
    const at = ({ rollout, cluster }) => rollout.episode === place?.episode && cluster.first <= place.position && place.position <= cluster.last;
    if (place && String([place.run, place.step, place.group]) === String([picker.run, picker.step, picker.group])) spans.find(at)?.classList.add("forked");
  }

  return {
    mark,
    follow(shown) {
      if (place && String([place.run, place.step, place.group]) !== String(shown)) place = null;
      redraw();
    },
    from(span) {
      const { rollout, cluster } = span;
      place = { run: picker.run, step: picker.step, group: picker.group, episode: rollout.episode, position: cluster.first };
      box.querySelector(".forked")?.classList.remove("forked");
      mark([span]);
      redraw();
    },
  };
}
