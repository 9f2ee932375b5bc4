// The rollout browser. Model text only ever reaches the page through textContent.
function drawBrowser(root, data) {
  const BLUE = "0,114,178", ORANGE = "213,94,0", PURPLE = "148,84,190";
  const COLOURINGS = {
    credit: { label: "Credit", signed: true, help: "the advantage trained on" },
    entropy: { label: "Entropy", help: "nats, as sampled" },
    logprob: { label: "Log-prob", help: "nats, as sampled" },
    push: { label: "Push", signed: true, help: "−∂loss/∂log-prob" },
  };
  const state = { run: 0, step: 0, group: 0, colour: data.colour };

  function element(parent, tag, className = "", text = "") {
    const made = parent.appendChild(document.createElement(tag));
    made.className = className;
    made.textContent = text;
    return made;
  }
  const number = (value) => (value === null ? "n/a" : String(value).replace("-", "−"));
  const solved = (group) => group.rollouts.filter((rollout) => rollout.correct).length;
  const currentStep = () => data.runs[state.run].steps[state.step];

  const box = element(root, "div", "wb-browser tex2jax_ignore mathjax_ignore");
  const controls = element(box, "div", "wb-controls");
  const pickers = {};
  for (const [key, label] of Object.entries({ run: "Run", step: "Step", group: "Problem", colour: "Colour by" })) {
    pickers[key] = element(element(controls, "label", `wb-pick-${key}`, label), "select");
    pickers[key].onchange = () => {
      state[key] = key === "colour" ? pickers[key].value : Number(pickers[key].value);
      if (key === "run" || key === "step") enterStep();
      draw();
    };
  }
  const [legend, prompt, list, detail, note] = ["legend", "prompt", "rollouts", "detail", "note"].map((name) =>
    element(box, "div", `wb-${name}`),
  );

  function offer(key, options) {
    pickers[key].replaceChildren(...options.map(([value, text]) => new Option(text, value)));
    pickers[key].value = state[key];
  }

  // A step opens on a group with right and wrong answers, where credit has something to show.
  function enterStep() {
    state.step = Math.max(0, Math.min(state.step, data.runs[state.run].steps.length - 1));
    const mixed = (group) => solved(group) > 0 && solved(group) < group.rollouts.length;
    state.group = Math.max(0, currentStep()?.groups.findIndex(mixed) ?? 0);
  }

  function shade(value, largest) {
    if (!value) return "transparent";
    const hue = COLOURINGS[state.colour].signed ? (value > 0 ? BLUE : ORANGE) : PURPLE;
    return `rgba(${hue},${(0.62 * Math.abs(value)) / largest})`;
  }

  function drawLegend(largest) {
    const { label, signed, help } = COLOURINGS[state.colour];
    const ends = signed ? [-largest, largest] : state.colour === "logprob" ? [-largest, 0] : [0, largest];
    const stops = signed ? [ends[0], 0, ends[1]] : ends;
    element(legend, "span", "", `${label} (${help}):`);
    element(legend, "span", "", number(ends[0]));
    element(legend, "span", "wb-scale").style.background =
      `linear-gradient(to right, ${stops.map((value) => shade(value, largest))})`;
    element(legend, "span", "", number(ends[1]));
    element(legend, "span", "wb-masked", "dotted: outside the objective");
  }

  function drawRollout(rollout, largest) {
    const row = element(list, "div", "wb-rollout");
    const outcome = rollout.correct ? "✓ correct" : rollout.truncated ? "✂ cut off" : "✗ wrong";
    element(row, "span", `wb-outcome ${rollout.correct ? "wb-right" : ""}`, outcome);
    element(row, "span", "wb-reward", `reward ${number(rollout.reward)}${rollout.trained ? "" : ", discarded"}`);
    const text = element(row, "span", "wb-text");
    rollout.tokens.forEach((token, index) => {
      const span = element(text, "span", rollout.mask[index] ? "wb-token" : "wb-token wb-masked");
      // Short responses stay on one line, so that the group reads as a table.
      span.textContent = token.replaceAll("\n", rollout.tokens.length > 40 ? "↵\n" : "↵");
      span.style.background = shade(rollout[state.colour][index], largest);
      span.onmouseenter = () => {
        const values = Object.entries(COLOURINGS).map(([key, { label }]) => `${label} ${number(rollout[key][index])}`);
        detail.textContent = [JSON.stringify(token), ...values].join("  ·  ");
      };
    });
  }

  function draw() {
    const run = data.runs[state.run], step = currentStep();
    offer("run", data.runs.map(({ name }, index) => [index, name]));
    offer("step", run.steps.map(({ step }, index) => [index, step]));
    offer("colour", Object.entries(COLOURINGS).map(([key, { label }]) => [key, label]));
    offer("group", (step?.groups ?? []).map((group, index) => [
      index, `${solved(group)}/${group.rollouts.length} correct: ${group.prompt.slice(0, 60)}`,
    ]));
    for (const part of [legend, prompt, list, detail]) part.replaceChildren();
    if (!step) {
      note.textContent = "This run has logged no tokens yet, or its token_log_budget is smaller than one step.";
      return;
    }
    const values = step.groups.flatMap((group) => group.rollouts.flatMap((rollout) => rollout[state.colour]));
    const largest = values.reduce((most, value) => Math.max(most, Math.abs(value ?? 0)), 0) || 1;
    const group = step.groups[state.group];
    drawLegend(largest);
    prompt.textContent = group.prompt;
    group.rollouts.forEach((rollout) => drawRollout(rollout, largest));
    detail.textContent = "Point at a token for its numbers.";
    note.textContent =
      `Holds ${run.steps.length} of ${run.loggedSteps} logged steps, and ${step.groups.length} of this step's ` +
      `${step.allGroups} problems. One colour scale serves the step.`;
  }

  enterStep();
  draw();
}
