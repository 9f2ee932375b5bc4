// A figure is drawn when it first comes near, since a report may hold hundreds.
function drawPlot(holder) {
  const source = holder.querySelector("script");
  if (!source) return;
  source.remove();
  Plotly.newPlot(holder, JSON.parse(source.textContent));
}

const nearing = new IntersectionObserver((entries) => entries.forEach((entry) => entry.isIntersecting && drawPlot(entry.target)), { rootMargin: "400px" });
for (const holder of document.querySelectorAll(".plot")) nearing.observe(holder);

window.addEventListener("beforeprint", () => {
  for (const fold of document.querySelectorAll("details")) fold.open = true;
  document.querySelectorAll(".plot").forEach(drawPlot);
});
