// The server's JSON API and its token, for every application.

export class ApiError extends Error {
  constructor(errors, status) {
    super(errors.join(" "));
    Object.assign(this, { errors, status });
  }
}

let headers = {};

const LOGIN_MARKUP = `
<label>This server needs its token <input type="password" autocomplete="off" required></label>
<button class="primary">Continue</button>
<p class="error" role="alert"></p>`;

/** An application's first call. While it fails, a form before <main> asks for the token. */
export async function connect(path) {
  const form = Object.assign(document.createElement("form"), { className: "panel login", innerHTML: LOGIN_MARKUP });
  for (;;) {
    try {
      const content = await callApi(path);
      form.remove();
      return content;
    } catch (error) {
      if (error.status !== 401) form.lastElementChild.textContent = error.message;
      else if (form.isConnected) form.lastElementChild.textContent = "That is not the token.";
    }
    document.querySelector("main").before(form);
    form[0].focus();
    await new Promise((resolve) => {
      form.onsubmit = (event) => resolve(event.preventDefault());
    });
    headers = { Authorization: `Bearer ${form[0].value.trim()}` };
  }
}

export async function callApi(path, options = {}) {
  let response, content;
  try {
    response = await fetch(`/api/${path}`, { ...options, headers });
    content = await response.json();
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new ApiError(["The server did not respond. Check that it still runs, and that the files have not moved."], 0);
  }
  if (!response.ok) throw new ApiError(content.faults, response.status);
  return content;
}
