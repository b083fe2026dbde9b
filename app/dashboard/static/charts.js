// Draws each figure that the server put into the page.
"use strict";

// A colour is written as the style sheet's variable, such as "var(--blue)", and so follows the theme.
const style = getComputedStyle(document.body);
const colour = (name) => style.getPropertyValue(name);
const themed = (key, value) => (key.endsWith("color") && String(value).startsWith("var(") ? colour(value.slice(4, -1)) : value);

const axis = {
  gridcolor: colour("--line"),
  zeroline: false,
  automargin: true,
  fixedrange: true, // A finger on a chart scrolls the page.
  exponentformat: "B",
  ticklabelstandoff: 5,
  title: { standoff: 10, font: { size: 12 } },
};

const template = {
  layout: {
    font: { family: style.fontFamily, size: 12, color: colour("--soft") },
    paper_bgcolor: colour("--card"),
    plot_bgcolor: colour("--card"),
    margin: { l: 8, r: 8, t: 8, b: 8 },
    xaxis: axis,
    yaxis: axis,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    hoverlabel: { bgcolor: colour("--card"), bordercolor: colour("--edge"), font: { color: colour("--ink") } },
  },
};

for (const chart of document.querySelectorAll(".chart")) {
  const { data, layout } = JSON.parse(chart.firstElementChild.textContent, themed);
  // One task each, so that the page answers between them.
  setTimeout(async () => {
    const whole = { template, showlegend: false, dragmode: false, ...layout };
    await Plotly.newPlot(chart, data, whole, { displayModeBar: false, responsive: true });
    if (!chart.dataset.link) return;
    chart.on("plotly_click", ({ points }) => location.assign(`${chart.dataset.link}?id=${encodeURIComponent(points[0].customdata)}`));
    chart.on("plotly_hover", () => chart.classList.add("on-point"));
    chart.on("plotly_unhover", () => chart.classList.remove("on-point"));
  });
}
