// Where a view's data comes from: the answers embedded with it, and its kernel while one is linked.
const ANSWERS_REMEMBERED = 48;

class Source {
  constructor(state, embedded, status) {
    Object.assign(this, { state, status, waiting: 0, turn: 0, fetched: new Map(), onchange: () => {} });
    this.embedded = new Map(embedded.map(([question, answer]) => [JSON.stringify(question), answer]));
  }

  get link() {
    return window.workbenchLinks?.get(this.state.kernel);
  }

  has(...question) {
    return Boolean(this.link) || this.embedded.has(JSON.stringify(question));
  }

  // An embedded answer is used at once, since the kernel may be busy. One that is `partial` is then renewed.
  async ask(...question) {
    const key = JSON.stringify(question);
    if (this.link && this.fetched.has(key)) return this.fetched.get(key);
    const held = this.embedded.get(key);
    if (held === undefined) {
      if (!this.link) throw new Error("This was not embedded. Run the cell in JupyterLab to compute it.");
      const asked = this.remember(key, this.fetch(...question));
      asked.catch(() => this.fetched.delete(key));
      return asked;
    }
    if (held.partial && this.link) {
      this.remember(key, held);
      this.link(this.state.view, question).then((answer) => (this.remember(key, answer), this.onchange()), () => {});
    }
    return held;
  }

  async fetch(...question) {
    const slow = setTimeout(() => (this.status.textContent = "Waiting for the kernel…"), 500);
    try {
      // A round trip costs some 50 ms, so an answer may bring the next one along.
      const answer = await this.link(this.state.view, question);
      if (answer?.next) this.remember(JSON.stringify(answer.next[0]), answer.next[1]);
      return answer;
    } finally {
      clearTimeout(slow);
      this.status.textContent = "";
    }
  }

  remember(key, answer) {
    if (this.fetched.size >= ANSWERS_REMEMBERED) this.fetched.delete(this.fetched.keys().next().value);
    this.fetched.set(key, answer);
    return answer;
  }

  // Wraps `load`, which asks questions and returns a function that draws. One load runs at a time, and a
  // slider dragged meanwhile costs one more, so answers never arrive out of order or pile up.
  redrawing(load) {
    let running = false, again = false;
    return async () => {
      if (running) return void (again = true);
      running = true;
      this.busy(1);
      do {
        again = false;
        try {
          const draw = await load();
          this.status.textContent = "";
          if (!again) draw();
        } catch (error) {
          this.status.textContent = error.message;
        }
      } while (again);
      running = false;
      this.busy(-1);
    };
  }

  busy(change) {
    this.waiting += change;
    this.status.parentElement.setAttribute("aria-busy", this.waiting > 0);
  }
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const text = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
  return text.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}

// The shadow root keeps the page's styles and MathJax out, and hides the summary that `host` holds.
async function mount(host, state) {
  const embedded = await unpack(state.answers);
  const root = host.attachShadow({ mode: "open" });
  make(root, "style", STYLE);
  const box = make(root, `.view.${state.kind}`);
  host.addEventListener("keydown", (event) => event.ctrlKey || event.metaKey || event.stopPropagation());
  const source = new Source(state, embedded, make(box, "p.status", "", { role: "status" }));
  VIEWS[state.kind](box, state.opening, source);
  box.append(source.status);
  if (!state.kernel) return;
  // Held weakly, so that clearing a cell frees its view.
  host.source = source;
  listen(new WeakRef(source));
}

function listen(held) {
  const listener = ({ detail }) => {
    const source = held.deref();
    if (!source) window.removeEventListener("workbench", listener);
    else if (detail.kernel === source.state.kernel) source.onchange();
  };
  window.addEventListener("workbench", listener);
}
