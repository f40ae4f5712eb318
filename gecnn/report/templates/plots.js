// Draws the plots, in a style that suits print.

const AXIS = {
  automargin: true,
  gridcolor: "#edf0f3",
  linecolor: "#56626f",
  showline: true,
  tickcolor: "#56626f",
  ticklen: 4,
  ticks: "outside",
  title: { font: { size: 13 }, standoff: 10 },
  zeroline: false,
};
const STYLE = {
  font: { family: "Helvetica, Arial, sans-serif", size: 12, color: "#1d2733" },
  hoverlabel: { bgcolor: "white", bordercolor: "#8d99a6", font: { color: "#1d2733" }, namelength: -1 },
  hovermode: "closest",
  legend: { orientation: "h", traceorder: "normal", x: 0, y: 1.02, yanchor: "bottom" },
  margin: { l: 10, r: 14, t: 10, b: 10 },
  showlegend: true,
  xaxis: AXIS,
  yaxis: AXIS,
};
// Plotly's own bar of buttons has one that uploads the plot.
const CONFIG = { displayModeBar: false, responsive: true, showTips: false };

async function setUpChart(card) {
  const plot = card.querySelector(".plot");
  const views = Object.values(JSON.parse(card.querySelector("script").textContent));
  const buttons = card.querySelectorAll(".views button");
  const draw = ({ data, layout }) => Plotly.react(plot, data, { template: { layout: STYLE }, ...layout }, CONFIG);
  await draw(views[0]);
  plot.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (customdata) findCandidate(card.closest("section"), customdata);
  });
  buttons.forEach((button, place) => {
    button.addEventListener("click", () => {
      for (const other of buttons) other.ariaPressed = other === button;
      draw(views[place]);
    });
  });
  const size = () => ({ width: plot.clientWidth, height: plot.clientHeight });
  saveOnClick(card, pictureName(card), () => Plotly.toImage(plot, { format: "svg", imageDataOnly: true, ...size() }));
}

for (const card of document.querySelectorAll(".chart")) {
  await setUpChart(card);
  await new Promise((resume) => setTimeout(resume)); // so that the page answers between two plots
}
document.body.dataset.drawn = "all";

