// Uploads that keep their file for another try, and the progress of a fit.
"use strict";

function notice(text) {
  return Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: text });
}

// The fields go in the query and the file alone in the body. The reply is a page, whose #result is shown in place.
function upload(event) {
  event.preventDefault();
  const form = event.target;
  if (form.ariaBusy) return;
  const result = document.getElementById(form.dataset.result);
  const fields = new FormData(form, event.submitter);
  const address = new URL(form.action);
  const body = new FormData();
  for (const [name, value] of fields) {
    if (value instanceof File) body.append(name, value);
    else if (value) address.searchParams.append(name, value);
  }
  const progress = document.createElement("progress");
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => {
    if (loaded < total) progress.value = loaded / total;
    else progress.removeAttribute("value");
  };
  request.onloadend = () => {
    form.ariaBusy = null;
    progress.remove();
    const shown = request.response?.getElementById("result");
    if (request.response && !shown) return location.reload(); // The key was revoked: this leads to signing in.
    if (request.status === 200) {
      result.replaceChildren(...shown.children);
    } else {
      result.querySelector("[role=alert]")?.remove();
      result.prepend(...(shown?.children ?? [notice("No answer came. Check the connection, and choose the file again.")]));
      form.querySelector("details").open = true;
    }
    result.firstElementChild.scrollIntoView({ block: "nearest" });
  };
  request.open("POST", address);
  request.responseType = "document";
  request.send(body);
  form.ariaBusy = "true";
  form.append(progress);
}

// A type that the user picks is kept among the reading options, where it outlasts the table that it was picked in.
function keepType({ target }) {
  if (!target.dataset.column) return;
  const types = document.getElementById("upload").elements.types;
  const own = `${target.dataset.column}:`;
  const others = types.value.split(/(?<=:(?:number|text|boolean|datetime)),/).filter((pair) => pair && !pair.startsWith(own));
  types.value = [...others, own + target.value].join(",");
}

function suggestName(form) {
  const { file, name } = form.elements;
  let suggested = "";
  file.addEventListener("change", () => {
    document.getElementById(form.dataset.result).replaceChildren();
    if (!name || !file.files.length || name.value !== suggested) return;
    const stem = file.files[0].name.replace(/(\.\w+)?(\.gz)?$/, "").normalize("NFKD").replace(/\p{M}/gu, "");
    name.value = suggested = stem.replace(/[^\w.-]+/g, "-").replace(/^[_.-]+|-+$/g, "").slice(0, 100);
  });
}

async function watch(progress, signal) {
  const reply = await fetch(location.href, { signal }).catch(() => null);
  if (signal.aborted) return;
  if (reply && reply.status < 500) {
    const now = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("[data-watch]");
    if (signal.aborted) return;
    if (!now) return location.reload();
    progress.value = now.value;
  }
  setTimeout(watch, 500, progress, signal);
}

for (const form of document.querySelectorAll("form[data-result]")) {
  form.addEventListener("submit", upload);
  suggestName(form);
}
document.addEventListener("change", keepType);

for (const progress of document.querySelectorAll("[data-watch]")) {
  // Once the fit is cancelled there is nothing to ask for, and a reload would overtake the form.
  const watching = new AbortController();
  document.addEventListener("submit", () => watching.abort());
  setTimeout(watch, 300, progress, watching.signal);
}
