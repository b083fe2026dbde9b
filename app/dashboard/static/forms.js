// Sends every form that posts or has `data-result`, once at a time, and shows that it is busy.
// The page stays as it is, so nothing typed is lost: a refusal is shown inside the form, and a result in the element that
// `data-result` names, taken from the element of that id in the reply. A redirect is followed.
"use strict";

const NO_ANSWER = "No answer came. Check the connection and try again. If a file has changed since you chose it, choose it again.";

// A form that got no answer is sent again under the same Idempotency-Key, and so counts once.
const idempotencyKeys = new WeakMap();

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// With a file, the other fields go in the query and the file alone in the body.
function encode(form, submitter) {
  const address = new URL(submitter?.getAttribute("formaction") ?? form.getAttribute("action"), location);
  const fields = new FormData(form, submitter);
  if (form.method === "post" && !fields.has("file")) return { address, body: new URLSearchParams(fields) };
  const body = fields.has("file") ? new FormData() : null;
  for (const [name, value] of fields) {
    if (value instanceof File) body.append(name, value);
    else if (value) address.searchParams.append(name, value);
  }
  return { address, body };
}

// XMLHttpRequest, as fetch can't tell how far an upload has come.
function exchange(form, address, body, progress) {
  if (!idempotencyKeys.has(form)) idempotencyKeys.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => {
    if (loaded < total) progress.value = loaded / total;
    else progress.removeAttribute("value");
  };
  request.open(form.method, address);
  request.setRequestHeader("X-Requested-With", "XMLHttpRequest");
  request.setRequestHeader("Idempotency-Key", idempotencyKeys.get(form));
  request.responseType = "blob";
  request.send(body);
  return new Promise((resolve) => (request.onloadend = () => resolve(request)));
}

// A reply is a page, or a multipart form of a page and a file to download.
async function decode(request) {
  const type = request.getResponseHeader("Content-Type") ?? "";
  const reply = new Response(request.response, { headers: { "Content-Type": type } });
  const parts = type.startsWith("multipart/") ? await reply.formData() : null;
  const page = new DOMParser().parseFromString(parts?.get("page") ?? (await reply.text()), "text/html");
  if (parts) page.querySelector("a[download]").href = URL.createObjectURL(parts.get("file"));
  return page;
}

function showRefusal(form, page, status) {
  const textContent = status ? `The server answered with the status ${status}, and no reason. Try again shortly.` : NO_ANSWER;
  const notice = page.querySelector("[role=alert]") ?? element("p", { className: "notice bad", role: "alert", textContent });
  form.append(notice);
  for (const details of form.querySelectorAll("details")) {
    const labels = [...details.querySelectorAll("label, legend")].map((label) => label.firstChild.textContent || label.textContent);
    details.open ||= labels.some((label) => notice.textContent.includes(`“${label.trim()}`));
  }
  notice.scrollIntoView({ block: "nearest" });
}

async function send(form, submitter) {
  if (form.ariaBusy) return;
  const result = document.getElementById(form.getAttribute("data-result"));
  const { address, body } = encode(form, submitter);
  const progress = element("progress", { ariaLabel: "Working" });
  const setBusy = (busy) => {
    form.ariaBusy = busy ? "true" : null;
    for (const part of [result, form.elements.file]) if (part) part.inert = busy;
    if (busy) form.append(progress);
    else progress.remove();
  };
  form.querySelector("[role=alert]")?.remove();
  setBusy(true);
  const request = await exchange(form, address, body, progress);
  if (request.status && request.status < 500) idempotencyKeys.delete(form);
  if (request.status === 204) {
    addEventListener("pageshow", () => setBusy(false), { once: true }); // On coming back.
    return location.assign(request.getResponseHeader("Location"));
  }
  const page = await decode(request);
  const shown = request.status === 200 && page.getElementById(result?.id);
  setBusy(false);
  if (!body) history.replaceState(null, "", address);
  if (shown) result.replaceChildren(...shown.childNodes);
  else if (!body) result.replaceChildren(); // It would pass for the answer to what was refused.
  if (shown) result.firstElementChild?.scrollIntoView({ block: "nearest" });
  else showRefusal(form, page, request.status);
  form.dispatchEvent(new CustomEvent(shown ? "answered" : "refused"));
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (submitter?.formMethod === "dialog" || (form.method !== "post" && !form.hasAttribute("data-result"))) return;
  event.preventDefault();
  send(form, submitter);
});

document.addEventListener("input", ({ target }) => idempotencyKeys.delete(target.form));

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  // The second click of a double click may come after a quick answer.
  if (button && event.detail > 1) event.preventDefault();
  else if (button?.ariaHasPopup === "dialog") button.nextElementSibling.showModal();
});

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

for (const progress of document.querySelectorAll("[data-watch]")) {
  // Once the fit is cancelled there is nothing to ask for, and a reload would overtake the form.
  const watching = new AbortController();
  document.addEventListener("submit", () => watching.abort());
  setTimeout(watch, 300, progress, watching.signal);
}

// Hands a compared formula, with the options that it was compared under, to the form that fits it.
document.addEventListener("click", ({ target }) => {
  if (!target.dataset.formula) return;
  const { elements } = document.getElementById("formula");
  for (const [name, value] of new FormData(target.form)) if (name !== "split" && elements[name]) elements[name].value = value;
  elements.formula.value = target.dataset.formula;
  elements.formula.focus();
});
