// Draws each figure that the server put into the page.
"use strict";

const axis = {
  gridcolor: "#eceff3",
  zeroline: false,
  automargin: true,
  fixedrange: true, // A finger on a chart scrolls the page.
  exponentformat: "B",
  ticklabelstandoff: 5,
  title: { standoff: 10, font: { size: 12 } },
};

const template = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#566175" },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    xaxis: axis,
    yaxis: axis,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    hoverlabel: { bgcolor: "#fff", bordercolor: "#d0d5dd", font: { color: "#1a2233" } },
  },
};

for (const chart of document.querySelectorAll(".chart")) {
  const { data, layout } = JSON.parse(chart.firstElementChild.textContent);
  // One task each, so that the page answers between them.
  setTimeout(() => {
    const whole = { template, showlegend: false, dragmode: false, ...layout };
    Plotly.newPlot(chart, data, whole, { displayModeBar: false, responsive: true });
  });
}
