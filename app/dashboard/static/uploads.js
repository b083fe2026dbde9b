// Forms with a file: what follows from choosing one, and from changing how it is read. forms.js sends them.
"use strict";

function suggestedName(file) {
  const stem = file.name.replace(/(\.\w+)?(\.gz)?$/, "").normalize("NFKD").replace(/\p{M}/gu, "");
  return stem.replace(/[^\w.-]+/g, "-").replace(/^[_.-]+|-+$/g, "").slice(0, 100);
}

function withType(types, column, type) {
  const pairs = types.split(/(?<=:(?:number|text|boolean|datetime)),/);
  return [...pairs.filter((pair) => pair && pair.slice(0, pair.lastIndexOf(":")) !== column), `${column}:${type}`].join(",");
}

// A change of type takes effect at once, so that the table never shows a type that the dataset does not have.
function retype(form, select, again) {
  const { types } = form.elements;
  const before = types.value;
  const settled = new AbortController();
  const undo = () => {
    types.value = before;
    select.value = select.querySelector("[selected]").value;
    settled.abort();
  };
  form.addEventListener("refused", undo, { signal: settled.signal });
  form.addEventListener("answered", () => settled.abort(), { signal: settled.signal });
  types.value = withType(before, select.dataset.column, select.value);
  form.requestSubmit(again);
}

for (const form of document.querySelectorAll("form:has([type=file])")) {
  const { file, name } = form.elements;
  const result = document.getElementById(form.getAttribute("data-result"));
  const options = form.querySelector("details");
  const again = () => result?.querySelector("[data-again]");
  let [suggested, previous] = ["", ""];
  let outdated = false; // An option changed while the file was being read.

  file.addEventListener("change", () => {
    result?.replaceChildren();
    form.querySelector("[role=alert]")?.remove();
    const [chosen] = file.files;
    if (!chosen) return;
    // The options that were right for another file may misread this one without a word.
    if (previous && previous !== chosen.name) for (const option of options.querySelectorAll("[name]")) option.value = "";
    previous = chosen.name;
    if (name?.value === suggested) name.value = suggested = suggestedName(chosen);
    if (form.hasAttribute("data-ask")) send(form, null);
  });
  name?.addEventListener("input", () => result.replaceChildren());
  const readAgain = () => {
    outdated = Boolean(form.ariaBusy);
    if (form.hasAttribute("data-ask") && file.files.length) send(form, null);
    else if (again()) form.requestSubmit(again());
  };
  options.addEventListener("change", readAgain);
  result?.addEventListener("change", ({ target }) => target.dataset.column && retype(form, target, again()));
  form.addEventListener("answered", () => {
    // What has been recorded can't be sent again by mistake.
    if (result.querySelector("[data-recorded]")) file.value = "";
    else if (outdated) readAgain();
  });
}
